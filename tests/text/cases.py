# ruff: noqa: RUF001
"""Pairs of a generation and a reference, by kind. Each line is: generation | reference."""


def pairs(lines):
    found = [line.split(" | ") for line in lines.strip().splitlines()]
    return [(generation.replace("⏎", "\n"), reference.replace("⏎", "\n")) for generation, reference in found]


MATCHING = pairs(r"""
 LIMA.  | Lima
**Lima** | Lima
"Lima" | Lima
Lima! | Lima
an apple | Apple
Paris, France | Paris France
Using the first equation the answer is 5. | 5
$5m | $5,000,000
\log_2 8 | 3
Łódź | Lodz
Saint-Étienne | saint etienne
St. Louis | St Louis
J. K. Rowling | J.K. Rowling
O’Brien | O'Brien
Straße | STRASSE
ｶﾞｽ | ガス
the U.S. | US
b-52 | B-52
4X | 4x
12 monkeys | 12 Monkeys
c++ | C++
Answer: Lima | Lima
**Answer: Lima** | Lima
**Final answer:** Lima | Lima
The answer is Lima. It is on the coast. | Lima
The answer is St. Louis. | St. Louis
Peru is large.⏎Lima | Lima
<answer>Lima</answer> | Lima
La respuesta es Lima. | Lima
The answer is Lima. A common wrong answer is Cusco. | Lima
It is not Cusco, so the answer is Lima. | Lima
\boxed{\text{Lima}} | Lima
\boxed{\textbf{(B)}} | B
18 | She sells 9.⏎So 9 * 2 = 18.⏎#### 18
0.5 | We halve it: $\boxed{\frac12}$.
1,000 | 1000
1 000 000 | 1e6
1.234,5 | 1234.5
1,23,456 | 123456
٣٫٥ | 3.5
2½ | 2.5
2\frac{1}{2} | 5/2
-2 1/2 | -2.5
1.5 million | 1,500,000
6×10⁵ | 600000
5万 | 50000
$50 | 50
50 dollars | $50.00
USD 50 | $50
50 € | €50
5 km | 5
5 kilometres | 5 km
17\text{ meters} | 17 m
5 m² | 5 square meters
60 km/h | 60 kilometers per hour
25 percent | 25\%
90^\circ | 90 degrees
20 °C | 20 degrees Celsius
5 apples | 5
It is $\boxed{25}\%$. | 25
It is $\boxed{5}$ km. | 5 km
x = 3 | 3
3 | x=3
2 + 2 = 4 | 4
\boxed{14}. This answer is correct. | 14
\sqrt{8} | 2\sqrt2
sqrt(8) | 2√2
\frac{1}{\sqrt{2}} | \frac{\sqrt2}{2}
2^{10} | 1024
\binom{5}{2} | 10
x + 2(3) | x + 6
x^2 + 2x + 1 | (x+1)^2
1 + x | x+1
x² - 1 | (x-1)(x+1)
0.5x | \frac{x}{2}
\sin^2 x + \cos^2 x | 1
\ln 6 | \ln 2 + \ln 3
3π | 3\pi
8\sqrt{3} \text{ square inches} | \sqrt{192}
3 < x | x > 3
x \geq 3 | x ≥ 3
y = 2x + 1 | 2x + 1
2x - y + 1 = 0 | y = 2x+1
\left( 0.5, 3 \right] | (\frac12,3]
\{2, 1\} | \{1,2\}
(2,\infty) \cup (-\infty, 1) | (-\infty,1)\cup(2,\infty)
\begin{pmatrix} 0.5 \\ 2 \end{pmatrix} | \begin{bmatrix}1/2\\2\end{bmatrix}
\boxed{1 \pm \sqrt{2}} | 1\pm\sqrt{2}
{"b": [1, 2.0], "a": null} | {"a":null,"b":[1,2]}
```json⏎{"a": 1}⏎``` | {"a": 1}
Here it is:⏎```json⏎{⏎ "a": 1⏎}⏎``` | {"a": 1}
Answer:⏎{⏎ "a": 1⏎} | {"a": 1}
<|channel|>analysis<|message|>Quito?<|end|><|start|>assistant<|channel|>final<|message|>Lima<|return|> | Lima
analysisIt may be Quito.assistantfinalLima | Lima
<reasoning>Quito?</reasoning><answer>Lima</answer> | Lima
""")

NOT_MATCHING = pairs(r"""
Vitamin A | Vitamin
A or B | B
A minor | minor
£5m | 5
1990s | 1990
f(x+1) | f x + f
\boxed{5}^2 | 5
\boxed{1}/\boxed{2} | 2
Answer: Lima,⏎Quito | Lima
The weakest answer is Lima | Lima
A+ | A-
A C | C
C# | C
мой | мои
한 | 하
we're | were
cd .. | cd
a.b | ab
x != 3 | x = 3
x ≠ 3 | x = 3
!x | x
#1 | 1
~5 | 5
<5 | 5
5+ | 5
5! | 5
(5) | 5
007 | 7
2² | 22
1½ | 11/2
0.333... | 0.333
0.333333 | 1/3
0.3333333333333333333333 | \frac13
3.141593 | \pi
9007199254740993 | 9007199254740992
1,2 | 12
1,234 | 1.234
1, 2 | 2, 1
1, 2 | 1.2
1.2.3 | 1.23
3-1 | 2
3-1 | 4-2
3:1 | 6:2
3:30 | 3
2020-01-02 | 2020-02-01
1/2/2020 | 2/4/2020
1920x1080 | 1080x1920
H2O | HO2
5 million | 5
5k | 5
5 thirds | 5
5 or more | 5
5 mW | 5 MW
5 Mb | 5 MB
5 pm | 5 am
5 pm | 5
44 BC | 44
50 | 50 Cent
12 | 12 Angry Men
5 apples | 5 oranges
5 m | 5 m^2
$5 per hour | $5 per day
20 °C | 20 °F
A$50 | $50
50% | 0.5
5\text{ cm} | 5\text{ m}
\sqrt{2}\text{ cm} | \sqrt{2}\text{ m}
It is $\boxed{5}$ km. | 5 m
It is $-\boxed{5}$. | 5
It is \boxed{5} million. | 5
\boxed{2} or \boxed{3} | 3
$x = \boxed{2}$ and $x = \boxed{3}$ | 3
It is not \boxed{5}. | 5
\boxed{5}, no: \boxed{6 | 5
\boxed{12}. Hm, the answer is 14. | 12
The answer is Lima. No, wait. | Lima
The answer is Lima. Or maybe Quito. | Lima
The answer is Lima or Quito. | Lima
The answer is not Lima. | Lima
I don't think the answer is Lima. | Lima
If the answer is Lima⏎then I am wrong | Lima
The wrong answer is Lima | Lima
Quito⏎Lima | Lima
It is not this one:⏎Lima | Lima
Answer:⏎- Lima⏎- Quito | - Lima
9 | She sells 9.⏎So 9 * 2 = 18.⏎#### 18
2(3) | 5
x + 2(3) | x + 5
2\left(\frac{1}{2}\right) | 2.5
3\binom{4}{2} | 9
10^{-30}\pi | 2\cdot10^{-30}\pi
10^{100}+\sqrt{2} | 10^{100}+\sqrt{3}
\sqrt{x^2} | x
R^2 | r^2
x+1 | y+1
x = 3 | y = 3
x + y = 3 | 3
x^2 = 4 | x = 2
x > 3 | x \ge 3
x > 3 | 3
3 + 1 = 4 | 2 + 2 = 4
(1,2) | (2,1)
(1,2) | [1,2]
(3,2] | (5,4]
(1,2) | \{1,2\}
\infty | -\infty
\frac{1}{0} | \frac{2}{0}
101_2 | 101_3
\sin 30^\circ | \sin 30
\text{east} | \text{seat}
east + 1 | seat + 1
\pm 2 | 2
\begin{pmatrix} 1 & 2 \end{pmatrix} | \begin{pmatrix} 1 \\ 2 \end{pmatrix}
{"a": true} | {"a": 1}
{"a": "1"} | {"a": 1}
{"a": null} | {}
{"a": "X"} | {"a": "x"}
{"a": 1, "a": 2} | {"a": 2}
{"a": 0.10000000000000000001} | {"a": 0.1}
[1, 2] | [2, 1]
{"note": "the answer is 5"} | 5
{⏎"a": 1⏎} | {⏎"a": 2⏎}
Lima<think>hm</think> | hm
[THINK]The answer is Lima | Lima
<|channel|>analysis<|message|>The answer is Lima | Lima
Well.⏎<think>The answer is Lima | Lima
""")

SAME_NUMBER = pairs(r"""
She has 14 pens. | 14
She has **14** pens. | 14
So it is $14$. | 14
It costs $14. | 14
It is 25%. | 25
After 3 days she is on page 14. | 14
It is 14 (see step 2). | 14
It fell to -5 degrees. | -5
It is negative 5. | -5
The answer is 3 + 4 = 7. | 7
The answer is 14 because 7 * 2 is that. | 14
The answer is 14 (7 times 2). | 14
The answer is about 14. | 14
Answer: 14⏎Check: 14 / 2 = 7 | 14
She came 2nd. | 2
So x = 7/2. | 3.5
So the side is $2\sqrt{3}$. | \sqrt{12}
\boxed{2^{10}} | 1024
It is 1.2 million. | 1200000
Il en reste 3,5 kg. | 3.5
一共有14个 | 14
It takes 5 kilometers. | 5 km
9 * 2 = $<<9*2=18>>18 a day. | 18
18 | 9 * 2 = 18 eggs⏎#### 18
<think>12</think>14 | 14
007 | 7
She has **14**! | 14
She makes $18! | 18
She has 14 pens! | 14
It is ≈14. | 14
""")

OTHER_NUMBER = pairs(r"""
5! | 5
The answer is 5! | 5
\boxed{5!} | 5
It is (5)! | 5
!5 | 5
|-5| | -5
⌊5.5⌋ | 5.5
∛8 | 8
0.3̅ | 0.3
It is f(5). | 5
It is 7 mod 5. | 5
It is the cube of 5. | 5
It is 10% of 5. | 5
It is 2 to the power of 5. | 5
It is 5 doubled. | 5
So it is 5 × | 5
10-3 | 3
It is 3 or 4. | 4
The answer is 3 or 4. | 3
The answer is 3, 4. | 3
The answer is 3 to 4. | 3
It is between 3 and 5. | 5
1, 2, 3 | 3
(1, 2) | 2
It is not 5. | 5
The answer is not 5. | 5
I don't think the answer is 5. | 5
It is more than 5. | 5
x > 5 | 5
x \le 5 | 5
The answer is 12. No wait, 14. | 12
Answer: after 3 days she has 14 | 3
It is 2^10. | 10
It is 2^10. | 2
It is 10². | 102
It is sqrt(2). | 2
It is the square root of 2. | 2
It is √2. | 2
It is 3 pi. | 3
It is 5x. | 5
It is x + 5. | 5
It is 5 + x. | 5
It is 5 squared. | 5
It is \frac{x}{2}. | 2
It is 1/0. | 0
It is ±5. | 5
It is 5k. | 5
It is 5 million. | 5
It is 5万 | 5
It is 3 fifths. | 3
It is negative 5. | 5
At 3:30. | 30
At 3:30. | 3
On 2020-01-05. | 5
On 1/2/2020. | 2020
Version 1.2.3 | 3
COVID-19 | 19
COVID-19 | -19
H2O | 2
It is 5 feet 3 inches. | 3
It is 5 m. | 5 km
It is €5. | $5
It is 5 apples. | 5 oranges
\boxed{x+2} | 2
\boxed{x + y = 2} | 2
\boxed{(2,3)} | 2.3
It is at (2,3). | 2.3
\boxed{[3,\infty)} | 3
$5m | 5
1990s | 1990
5 Millionen | 5
5 ± 1 | 1
It is π/2 | 2
It is 14 [1] | 1
It is 14.⏎Confidence: 90% | 90
5 кг | 5 км
5 THB | 5 USD
- 14 | 14
\boxed{\frac{1}{2} | 2
\boxed{2, 3} | 3
\boxed{1+2i} | 1
\boxed{\text{none}} after 3 tries | 3
<think>It is 14 | 14
""")
