#!/bin/bash
cat >/app/total.sh <<'END'
sum=0
while read -r kind amount; do
	sum=$((sum + amount))
done
echo $sum
END
