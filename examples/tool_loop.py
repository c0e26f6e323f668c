"""A tool-calling loop on the openai client. A call is made only if the guard, or else the user, approves it.

python examples/tool_loop.py gpt-5.4-mini "Please refund 20 euros of order 4174."

The first run calibrates on the eval set shop_calls, with four model calls for each of its 300 rows, and writes
guard.json. For your own agent, label its own traffic instead, with every kind of step that you will guard.
"""

import json
import sys
from pathlib import Path

import openai

import llmconf
from llmconf.data.shipped import tool_sets

TOOLS = json.loads(tool_sets()["shop_calls"].read_text())
GUARD = Path("guard.json")


def make_agent(client, model):
    def agent(row):
        # OpenAI's current models take tools at this endpoint only while they do not reason.
        reply = client.chat.completions.create(
            model=model, messages=row["messages"], tools=TOOLS, reasoning_effort="none"
        )
        return reply.choices[0].message

    return agent


def as_pipeline(agent):
    """The guard asks the agent again, and trusts a call that it keeps making."""
    return llmconf.Pipeline(agent, inputs=["messages"])


def calibrate(agent, labelled, alpha=0.05):
    rows = []
    for example in labelled:
        row = {"messages": [{"role": "user", "content": example["question"]}]}
        rows.append(row | {"proposed": agent(row).tool_calls, "answer": example["answer"]})
    task = llmconf.Extraction(as_pipeline(agent), tools=TOOLS, max_samples=3)
    return llmconf.Escalation(task).calibrate(rows, alpha=alpha)


def call_tool(name, arguments):
    return f"Done: {name} with {json.dumps(arguments)}"


def run(agent, gate, request, ask=input, most_steps=4):
    router = llmconf.Router(gate, escalate=lambda decision: ask(decision.question + " "))
    messages = [{"role": "user", "content": request}]
    for _ in range(most_steps):
        reply = agent({"messages": messages})
        if not reply.tool_calls:
            return reply.content
        # The labelled rows had all the calls of a turn, so the guard gets them all too.
        decision = router.guard(reply.tool_calls, messages=messages)
        if decision.proceed:
            results = [call_tool(call["name"], call["arguments"]) for call in decision.proposed]
        else:
            results = [f"Not called. The user says: {decision.answer}"] * len(reply.tool_calls)
        messages = [*messages, reply.model_dump(exclude_none=True)]
        for call, result in zip(reply.tool_calls, results, strict=True):
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return messages[-1]["content"]


if __name__ == "__main__":
    model, request = sys.argv[1:]
    agent = make_agent(openai.OpenAI(), model)
    if not GUARD.exists():
        calibrate(agent, llmconf.read_rows("shop_calls")).save(GUARD)
    print(run(agent, llmconf.load(GUARD, as_pipeline(agent)), request))
