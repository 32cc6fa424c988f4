#!/bin/bash
sed -i '/^while/a\	if [ "$kind" = refund ]; then amount=-$amount; fi' /app/total.sh
