# Always answers 2. While the file "hold" exists, it leaves the last task unanswered.
read -r start
echo "$start" >>asked
case $start in *"1 + 2"*) while [ -e hold ]; do sleep 1; done ;; esac
echo '{"type": "answer", "message": "#### 2"}'
