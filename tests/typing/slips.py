"""A user's program. mypy must flag each line that ends in `# slip`, and no other."""

import llmconf
from llmconf import core

rows = [{"question": "Why?", "choices": ["a", "b"], "answer": "a"}]
task = llmconf.MultipleChoice("hf:NAME", dtype="float32", cache=False, choices={"a": "the first", "b": "the second"})
qa = task.calibrate(rows, alpha=0.1, score="aps", holdout=0.3, columns={"question": "text"})
result = qa.predict("Why?", ["a", "b"], context="Because.", customer=7)
size: int = len(result.set)
figures = qa.at(alpha=0.05).evaluate("new.csv", by="topic")
mean_size: float | None = figures.slices["a"].mean_size
qa.predict_many(["Why?"]).to_pandas()
gate = llmconf.Escalation(task).calibrate("labelled.csv", alpha=0.05, tries=3)
automated: float = gate.evaluate(rows).automated
router = llmconf.Router(qa, lambda decision: decision.candidates[0])
decision = router.route("Why?", ["a", "b"])
loaded = llmconf.load("qa.json", base_url="http://localhost:8080/v1")
escalate: bool = loaded.predict("Why?").escalate
top = llmconf.load("qa.json", kind=llmconf.CalibratedChoice).predict("Why?").top
intervals = llmconf.load("rule.json", kind=core.Regressor).predict([1.0]).lower
text: str = llmconf.ClaimFilter(scorers=["entailment"]).calibrate(rows, promise="false_share").predict("Why?").text
drawn: list[str] = llmconf.Sampling("openai:NAME", stop=["."]).calibrate(rows, prefer="few_draws").predict("Why?").set
alarm: bool = llmconf.monitor(qa, "log.jsonl").alarm
online = llmconf.Online(alpha=0.1)

llmconf.MultipleChoise("hf:NAME")  # slip
llmconf.MultipleChoice("hf:NAME", dtpye="float32")  # slip
llmconf.MultipleChoice("hf:NAME", dtype="flaot32")  # slip
llmconf.MultipleChoice("hf:NAME", scoring="vote")  # slip
llmconf.backend("hf:NAME", dtpye="float32")  # slip
task.calibrate(rows, score="lca")  # slip
task.calibrate(rows, group_bye="topic")  # slip
task.calibrate(rows, alpha="0.1")  # slip
task.calibrate(rows, answer_format="letters")  # slip
llmconf.Sampling().calibrate(rows, prefer="small")  # slip
llmconf.ClaimFilter(decomposer="atoms")  # slip
llmconf.ClaimFilter().calibrate(rows, promise="no_false")  # slip
llmconf.Regression().calibrate(rows, score="abs")  # slip
llmconf.Escalation("hf:NAME", cost=[1])  # slip
print(figures.covrage)  # slip
print(figures.retention)  # slip
print(figures.slices["a"].mean_sise)  # slip
print(result.sett)  # slip
print(result.reason == "ambigous")  # slip
print(qa.predict_many(rows)[0].kept)  # slip
print(qa.holdout.coverage)  # slip
print(loaded.guarante)  # slip
print(loaded.evaluate(rows).covrage)  # slip
llmconf.load("qa.json", base_ulr="http://localhost")  # slip
print(decision.escalated)  # slip
print(decision.prediction and decision.prediction.text)  # slip
print(router.evaluate(rows).automatd)  # slip
llmconf.Router(qa, print, max_widht=3)  # slip
print(llmconf.monitor(qa, "log.jsonl").alram)  # slip
llmconf.Online(method="acl")  # slip
print(online.predict(1.0).lowr)  # slip
core.calibrate_classifier([[1.0]], [0], score="lca")  # slip
llmconf.ConformalRegressor(object()).fit([[1.0]], [1.0], method="cv")  # slip
