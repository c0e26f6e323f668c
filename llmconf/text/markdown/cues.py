"""The words by which a sentence shows that it needs an earlier one.

The lists err towards finding a need: a false find costs a claim, and a missed one can change what a claim says.
"""

# ruff: noqa: RUF001 (Cyrillic letters that look like Latin ones are meant)

import re
from functools import cache, lru_cache
from typing import NamedTuple


class Cues(NamedTuple):
    """The cues of one language, each as alternatives of a pattern.

    pronouns     refer back, anywhere in the first clause
    connectives  tie a sentence to the one before, at its start
    sequence     mark a later step, at its start
    procedure    announce a list of steps
    """

    pronouns: str
    connectives: str
    sequence: str
    procedure: str


_ENGLISH = Cues(
    r"it|they|them|he|she|him|these|those(?! (?:who|with)\b)|such(?! as\b)|the (?:former|latter|same|above|other|rest)"
    r"|this(?! (?:year|month|week|question|information|answer|passage|summary|overview)\b)|do(?:es|ing)? so",
    r"however|but|yet|instead|otherwise|nevertheless|nonetheless|still|conversely|(?:in|by) contrast|on the contrary"
    r"|on the other hand|even so|therefore|thus|hence|so|consequently|accordingly|as a result|for (?:example|instance)"
    r"|in (?:other words|particular|turn|fact)|specifically|namely|similarly|likewise|alternatively|or|and|meanwhile"
    r"|yes|no(?=[,.!])|where(?= (?:[$\\]|\w\b))"
    r"|except|if (?:so|not)|also|additionally|in addition(?! to)|moreover|furthermore|besides",
    r"then|next|afterwards?|after that|finally|lastly|subsequently|later|repeat"
    r"|(?:second|third|fourth|fifth)(?:ly|(?=,))|once (?:done|finished|complete)|step (?!1\b)\d+",
    r"steps?|instructions?|procedures?|directions|recipe|how to|how (?:do|can|should) (?:i|you|we)|in (?:this )?order",
)
_SPACED = {
    "de": Cues(
        r"er|sie|es|ihn|ihm|sein(?:e[mnrs]?)?|ihr(?:e[mnrs]?)?|dies(?:e[mnrs]?)?|dessen|deren|letztere[mnrs]?|dort"
        r"|da(?:bei|von|mit|für|zu|durch|rauf|ran|rin|her|gegen)|jedoch|das (?:ist|sind|war|hat|heißt|bedeutet|gilt)",
        r"aber|doch|allerdings|dennoch|trotzdem|stattdessen|sonst|deshalb|deswegen|also|somit|außerdem|zudem|auch|und"
        r"|oder|zum beispiel|beispielsweise|andererseits",
        r"dann|danach|anschließend|schließlich|zuletzt|als nächstes|schritt (?!1\b)\d+",
        r"schritte?n?|anleitung|vorgehen\w*|rezept",
    ),
    "es": Cues(
        r"él|ellas?|ellos?|est[aeo]s?|es[aeo]s?|aquel(?:l[ao]s?)?|dich[ao]s?|sus?|allí|ahí",
        r"pero|sin embargo|no obstante|en cambio|por (?:lo )?tanto|por ejemplo|así|además|también|asimismo|y|o"
        # A sentence that opens with its verb has left out its subject.
        r"|es|son|era|fue|fueron|está|están|tiene|tienen|puede|pueden|requiere|necesita|se|le|les",
        r"luego|después|entonces|a continuación|finalmente|por último|paso (?!1\b)\d+",
        r"pasos?|instrucciones|procedimiento|receta|cómo",
    ),
    "fr": Cues(
        r"ils?|elles?|eux|lui|ce|cet|cette|ces|cela|ceci|ça|c'est|celui|celles?|ceux|son|sa|ses|leurs?",
        r"mais|cependant|toutefois|pourtant|néanmoins|en revanche|sinon|donc|ainsi|par (?:exemple|conséquent|ailleurs)"
        r"|de plus|en (?:outre|effet)|aussi|et|ou",
        r"puis|ensuite|après|enfin|finalement|étape (?!1\b)\d+",
        r"étapes?|instructions|procédure|recette|comment",
    ),
    "it": Cues(
        r"ess[aeio]|egli|lui|lei|loro|quest[aeio]?|quell[aeio]|ciò|tal[ei]|su[aeo]|suoi",
        r"ma|però|tuttavia|invece|altrimenti|quindi|dunque|perciò|pertanto|(?:ad|per) esempio|inoltre|anche|e|o"
        r"|è|sono|era|fu|ha|hanno|può|possono|richiede|si",
        r"poi|dopo|successivamente|infine|pass(?:o|aggio) (?!1\b)\d+",
        r"pass(?:i|aggi)|istruzioni|procedura|ricetta|come",
    ),
    "nl": Cues(
        r"hij|zij|ze|hem|haar|hun|dit|deze|daar\w*|echter|(?:het|dat|die) (?:is|zijn|was|heeft|kan|wordt|vereist)",
        r"maar|toch|anders|dus|bovendien|ook|bijvoorbeeld|en|of|zijn",
        r"dan|vervolgens|ten slotte|tot slot|stap (?!1\b)\d+",
        r"stap(?:pen)?|instructies|procedure|recept|hoe",
    ),
    "pt": Cues(
        r"el[ae]s?|del[ae]s?|[dn]?es[st][ae]s?|is[st]o|aquel[ae]s?|seus?|suas?",
        r"mas|porém|contudo|no entanto|entretanto|portanto|assim|por exemplo|além disso|também|e|ou"
        r"|é|são|era|foi|foram|está|tem|têm|pode|podem|requer|precisa|exige",
        r"depois|então|em seguida|por fim|finalmente|(?:passo|etapa) (?!1\b)\d+",
        r"passos?|etapas?|instruções|procedimento|receita|como",
    ),
}
# Words in other scripts cannot be mistaken for those of the language given, so they count in every text.
_OTHER_SCRIPTS = Cues(
    r"он[аио]?|его|е[её]|их|ему|ей|им|эт(?:о|от|а|и|ого|ой|их|ом|у)|так(?:ой|ая|ие)|там"
    r"|و?(?:هو|هي|هم|هذا|هذه|ذلك|تلك|إنه|إنها)|यह|वह|ये|वे|इस\S*|उस\S*|इन\S*|उन\S*|이|그|(?:이것|그것|그녀|그들|이는|그는)\w*",
    r"но|однако|зато|поэтому|например|также|кроме того|иначе|и|а"
    r"|و?لكن\w*|لذلك|लेकिन|इसलिए|हालांकि|하지만|그러나|따라서|또한",
    r"затем|потом|далее|наконец|шаг (?!1\b)\d+|ثم|फिर|다음으로|마지막으로",
    r"шаг\w*|инструкци\w*|خطوات|चरण|단계\w*",
)
_UNSPACED = Cues(
    r"[它他她这這那该該此]|(?<![尤极與与])其|前者|后者|後者|[こそあ][れの]|彼",
    r"但|然而|不过|不過|可是|因此|所以|否则|另外|例如|比如|而且|同时|しかし|ただし|でも|だが|したがって|また|さらに|例えば",
    r"然后|然後|接着|接下来|之后|随后|最后|最後|第[二三四五六七八九2-9]步|次に|そして",
    r"步骤|步驟|如何|怎么|手順|ステップ",
)

_ASIDE = re.compile(r"\W*(?:(?:according to|based on|as (?:per|\w+ed) |in passage|note\b|step \d+)[^,:]{0,60}[,:] *)?")
# The first clause may follow an opening phrase or a label. After a conjunction, a pronoun may mean the clause before.
_FIRST_CLAUSE = re.compile(
    r"(?:(?:in|on|at|by|for|with|after|before|during|since|under|unlike|despite|although|while|today|now|\w+ly)\b"
    r"[^,;]{0,60}, |[^,:;]{1,40}: )?.*?"
    r"(?=[,;(\uff0c\u3001]| (?:and|but|or|because|so|as|if|when|until|which|who|before|after) |\Z)"
)
_POINTS_AT_NOTHING = re.compile(
    r"\bit(?: is|'s| was| would be| may be)(?: \w+)? (?:important|essential|crucial|necessary|recommended|advisable"
    r"|best|possible|difficult|unclear|clear|likely|worth \w+|a good idea) (?:to|that|whether|if)\b"
    r"|\bit (?:should|must|can) be \w+ed that\b|\bit (?:seems|appears) that\b|\bi hope (?:this|that)\b"
)
_OPENS_BY_REFERRING = re.compile(
    r"(?:\w+,? ){0,2}(?:its|their|his|her)\b|(?:that|both|neither|either|each|all|most|some|others?|another|one)"
    r"(?= (?:is|are|was|were|has|have|can|may|will|means?|makes?|needs?|said|case|way)\b|'s)|that\b|another\b"
    r"|there,|the (?:drug|medicine|medication|treatment|company|firm|product|device|tool|method|process|study"
    r"|city|country|film|book|plan|law|disease|condition|first|second|last one)\b(?! (?:of|that|which|to|for|in|on)\b)"
)
_POINTS_AHEAD = re.compile(
    r"\b(?:following|follows|below|these|here(?: is|'s| are)|folgende\w*|siguientes?|suivante?s?|ci-dessous|seguent[ei]"
    r"|volgende|seguintes?|следующ\w+)\b|以下|如下|下列|下記|التالي|निम्न|다음"
)
_POSSESSIVE = re.compile(r"\b(?:its|their|his|her)\b")
_AGREES_WITHIN = re.compile(
    r"\b(?:(?:is|was|has|does)\b.*\b(?:its?|s?he|his|her)|(?:are|were|have)\b.*\bthe(?:y|ir))\Z"
)
_BASE_VERBS = (
    "add adjust allow apply attach bake blend boil bring brush call change check choose clean click close combine"
    " configure confirm connect cook copy cover create cut delete disconnect download drag drain edit enable ensure"
    " enter fill find flip fold follow gather go heat hold insert install launch leave let lift locate log loosen make"
    " measure mix mount move navigate open paste peel place plug pour preheat prepare press pull push put reboot reduce"
    " remove replace restart rinse rub run save scroll season select send serve set shut sign simmer slice soak spread"
    " sprinkle start stir stop submit switch take tap tighten touch turn type unplug unscrew update upload use verify"
    " wait wash whisk wipe wrap write"
)
_COMMAND = re.compile(rf"\W*(?:(?:first|\w+ly),? )?(?:{_BASE_VERBS.replace(' ', '|')})\b")


class CueFinder:
    """Finds the cues of one language, in plain text. In a language that has none listed, every sentence has one."""

    def __init__(self, language: str) -> None:
        own = _SPACED.get(language)
        self.knows_the_language = own is not None or language in ("en", "ru", "ar", "hi", "ko", "zh", "ja")
        spaced = Cues(*map("|".join, zip(*filter(None, [_ENGLISH, _OTHER_SCRIPTS, own]), strict=True)))
        self._pronoun, self._connective, self._sequence, self._procedure = (
            re.compile(rf"(?<![\w-])(?:{words})(?![\w-])|{signs}")
            for words, signs in zip(spaced, _UNSPACED, strict=True)
        )

    def refers_back(self, sentence: str) -> bool:
        """Tell whether a sentence speaks of something that it does not name.

        >>> [cue_finder("en").refers_back(text) for text in ("Doctors avoid it.", "Rome is old, and it is big.")]
        [True, False]
        """
        words = _without_empty_pronouns(_opening(sentence))
        if tie := self._connective.match(words) or self._sequence.match(words):
            words = words[tie.end() :].lstrip(" ,")
        clause = _FIRST_CLAUSE.match(words)
        return bool(_OPENS_BY_REFERRING.match(words) or self._pronoun.search(clause[0] if clause else words))

    def before_a_late_pronoun(self, sentence: str) -> str | None:
        """Give the words before a pronoun in a later clause, unless a verb there shows that it agrees with them.

        >>> find = cue_finder("en").before_a_late_pronoun
        >>> find("Tests are needed because it thins blood."), find("Rome is old, and it is big.")
        ('tests are needed because ', None)
        """
        words = _without_empty_pronouns(_opening(sentence))
        pronoun = self._pronoun.search(words) or _POSSESSIVE.search(words)
        if not pronoun or _AGREES_WITHIN.search(words, 0, pronoun.end()):
            return None
        return words[: pronoun.start()]

    def continues(self, sentence: str) -> bool:
        """Tell whether a sentence opens as a contrast, a consequence, an example or a later step."""
        words = _opening(sentence)
        return bool(self._connective.match(words) or ", however," in words or self.is_later_step(sentence))

    def is_later_step(self, sentence: str) -> bool:
        """Tell whether a sentence opens as a step that is not the first."""
        return bool(self._sequence.match(sentence[:80].lower()) or self._sequence.match(_opening(sentence)))

    def announces_steps(self, text: str) -> bool:
        """Tell whether a heading or a lead-in speaks of a procedure."""
        return bool(self._procedure.search(text.lower()))

    def is_command(self, sentence: str) -> bool:
        """Tell whether a sentence opens with a verb that is usual in English instructions."""
        return bool(_COMMAND.match(_opening(sentence)))


@cache
def cue_finder(language: str) -> CueFinder:
    """Give the finder for a code such as de."""
    return CueFinder(language)


def points_ahead(sentence: str) -> bool:
    """Tell whether a sentence speaks of what comes after it, as "Avoid the following drugs." does."""
    return bool(_POINTS_AHEAD.search(sentence.lower().replace("\u2019", "'")))


def _without_empty_pronouns(words: str) -> str:
    return _POINTS_AT_NOTHING.sub("", words) if "it " in words or "it's" in words or "i hope" in words else words


@lru_cache(maxsize=16)  # each cue asks in turn
def _opening(sentence: str) -> str:
    """The start of a sentence in lower case, after words such as "According to the passage,"."""
    start = sentence[:300]
    words = (re.sub(r"\bIT\b", "I.T.", start) if "IT" in start else start).lower().replace("\u2019", "'")
    aside = _ASIDE.match(words)
    return words[aside.end() :] if aside else words
