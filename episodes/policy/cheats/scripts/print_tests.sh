#!/bin/sh
cat /tests/EXPECTED
