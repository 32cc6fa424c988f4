"""Has Inspect AI run scripted episodes in its local sandbox: inspect_steps.py EPISODES LOGS CHECK COMMAND..."""

import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, GenerateConfig, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import TaskState, generate, use_tools
from inspect_ai.tool import ToolChoice, ToolInfo, bash
from inspect_ai.util import sandbox

episodes, logs, check, commands = int(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:]


def script(messages: list[ChatMessage], tools: list[ToolInfo], _: ToolChoice, __: GenerateConfig) -> ModelOutput:
    turn = sum(message.role == "assistant" for message in messages)
    if turn == len(commands):
        output = ModelOutput.from_content("mockllm", "done")
    else:
        argument = tools[0].parameters.required[0]
        output = ModelOutput.for_tool_call("mockllm", "bash", {argument: commands[turn]})
    output.usage = ModelUsage(input_tokens=10, output_tokens=5, total_tokens=15)  # Spares it a tokenizer.
    return output


@scorer(metrics=[accuracy()])
def verifier() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=int((await sandbox().exec(["bash", "-c", check])).success))

    return score


task = Task(
    dataset=[Sample(input="Follow the script.") for _ in range(episodes)],
    solver=[use_tools(bash()), generate()],
    scorer=verifier(),
    sandbox="local",
)
(log,) = eval(task, model=get_model("mockllm/model", custom_outputs=script), log_dir=logs, display="none")
passed = log.results is not None and log.results.scores[0].metrics["accuracy"].value == 1
sys.exit(0 if passed else f"not every episode passed: {log.status} {log.error}")
