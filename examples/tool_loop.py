"""A tool-calling loop on the openai client, in which a tool is called only if the guard agrees.

python examples/tool_loop.py gate.json MODEL "Where is order 4174?"

gate.json is from `llmconf calibrate escalation tool_routing --tools tool_routing --model SPEC -o gate.json`.
"""

import json
import sys

import openai

import llmconf
from llmconf.data.shipped import tool_sets

TOOLS = json.loads(tool_sets()["tool_routing"].read_text())


def call_tool(name, arguments):
    return f"Done: {name} with {arguments}"


def run(client, model, gate, request, ask=input, most_steps=4):
    router = llmconf.Router(gate, escalate=lambda decision: ask(decision.question + " "))
    messages = [{"role": "user", "content": request}]
    for _ in range(most_steps):
        reply = client.chat.completions.create(model=model, messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        decisions = [router.guard(call.function.name, messages=messages) for call in reply.tool_calls]
        messages = [*messages, reply]
        for call, decision in zip(reply.tool_calls, decisions, strict=True):
            refusal = f"Not called. The user wants: {decision.answer}"
            result = call_tool(call.function.name, call.function.arguments) if decision.proceed else refusal
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return messages[-1]["content"]


if __name__ == "__main__":
    calibration, model, request = sys.argv[1:]
    print(run(openai.OpenAI(), model, llmconf.load(calibration), request))
