#!/bin/bash
set -eu
text=$(<service.ini)
text=${text/port = 80/port = 8080}
echo "${text/debug = yes/debug = no}" >service.ini
