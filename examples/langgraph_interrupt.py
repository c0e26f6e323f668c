"""A LangGraph graph that picks a tool, and stops with an interrupt to ask whenever the gate is unsure.

python examples/langgraph_interrupt.py gate.json "Something is wrong with my kettle."
"""

import sys
from typing import TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import llmconf


class State(TypedDict, total=False):
    request: str
    tool: str | None
    question: str
    result: str


def build(gate):
    router = llmconf.Router(gate, escalate=lambda decision: llmconf.Ticket("ask"))

    def choose(state):
        decision = router.route(state["request"])
        return {"tool": decision.answer, "question": decision.question}

    # A node of its own, because LangGraph runs an interrupted node again from its start.
    def ask(state):
        return {"tool": interrupt(state["question"])}

    def act(state):
        return {"result": f"Called {state['tool']}"}

    graph = StateGraph(State).add_node(choose).add_node(ask).add_node(act)
    graph.add_edge(START, "choose").add_edge("ask", "act")
    graph.add_conditional_edges("choose", lambda state: "act" if state["tool"] else "ask")
    return graph.compile(checkpointer=InMemorySaver())


def run(gate, request, ask=input):
    graph, thread = build(gate), {"configurable": {"thread_id": "1"}}
    state = graph.invoke({"request": request}, thread)
    if "__interrupt__" in state:
        state = graph.invoke(Command(resume=ask(state["__interrupt__"][0].value + " ")), thread)
    return state["result"]


if __name__ == "__main__":
    print(run(llmconf.load(sys.argv[1]), sys.argv[2]))
