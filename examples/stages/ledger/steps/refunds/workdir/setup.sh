#!/bin/bash
rm -f /app/march.txt "$0"
