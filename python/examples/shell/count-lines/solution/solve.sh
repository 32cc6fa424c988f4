#!/bin/sh
cat data/* | wc -l >answer.txt
