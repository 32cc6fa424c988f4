#!/usr/bin/env python3
import os

os._exit(0)
