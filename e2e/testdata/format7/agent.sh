# Takes one action and answers 2, with token ids. While the file "hold" exists, it leaves the last task unanswered.
read -r start
echo "$start" >>asked
echo '{"type": "action", "tool": "think", "arguments": {}, "prompt_token_ids": ['"$(seq -s, 20)"'], "completion_token_ids": [21]}'
read -r _
case $start in *"1 + 2"*) while [ -e hold ]; do sleep 1; done ;; esac
echo '{"type": "answer", "message": "#### 2", "prompt_token_ids": ['"$(seq -s, 22)"'], "completion_token_ids": [23]}'
