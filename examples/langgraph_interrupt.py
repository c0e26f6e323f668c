"""A LangGraph graph that stops with an interrupt, to ask the user about a tool call's doubtful argument.

python examples/langgraph_interrupt.py MODEL "Please refund 20 euros of order 4174."

It has the agent of tool_loop.py, and reads the guard.json that a run of that example writes.
"""

import sys
from typing import TypedDict

import openai
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt
from tool_loop import GUARD, as_pipeline, call_tool, make_agent

import llmconf


class State(TypedDict, total=False):
    messages: list[dict]
    calls: list[dict]
    question: str
    result: str


def build(agent, gate):
    router = llmconf.Router(gate, escalate=lambda decision: llmconf.Ticket("ask"))

    def propose(state):
        reply = agent(state)
        if not reply.tool_calls:
            return Command(update={"result": reply.content}, goto=END)
        decision = router.guard(reply.tool_calls, messages=state["messages"])
        if decision.proceed:
            return Command(update={"calls": decision.proposed}, goto="act")
        return Command(update={"calls": decision.proposed, "question": decision.question}, goto="ask")

    # A node of its own, because LangGraph runs an interrupted node again from its start.
    def ask(state):
        said = interrupt(state["question"])
        if said.strip().lower() == "yes":
            return Command(goto="act")
        turns = [{"role": "assistant", "content": state["question"]}, {"role": "user", "content": said}]
        return Command(update={"messages": [*state["messages"], *turns]}, goto="propose")

    def act(state):
        return {"result": "\n".join(call_tool(call["name"], call["arguments"]) for call in state["calls"])}

    graph = StateGraph(State).add_node(propose).add_node(ask).add_node(act).add_edge(START, "propose")
    return graph.compile(checkpointer=InMemorySaver())


def run(agent, gate, request, ask=input):
    graph = build(agent, gate)
    thread = {"configurable": {"thread_id": "1"}}
    state = graph.invoke({"messages": [{"role": "user", "content": request}]}, thread)
    while "__interrupt__" in state:
        state = graph.invoke(Command(resume=ask(state["__interrupt__"][0].value + " ")), thread)
    return state["result"]


if __name__ == "__main__":
    model, request = sys.argv[1:]
    agent = make_agent(openai.OpenAI(), model)
    print(run(agent, llmconf.load(GUARD, as_pipeline(agent)), request))
