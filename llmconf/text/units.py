"""The units that may stand beside a number. Each has one name, and none is converted into another."""

import re
from typing import NamedTuple

CURRENCY_SIGNS = "$¢£¤¥฿\u20a0-\u20c0"  # for use in a character class
# The first of each line is the name. In a symbol the case counts, as in mW and MW, and in a word it does not.
_SPELLINGS = """
    $ US$ USD dollar | € EUR euro | £ GBP | ¥ | JPY yen 円 | CNY RMB yuan 元 | ₹ INR Rs rupee | ¢ cent | CHF | CAD C$
    AUD A$ | BRL R$ | HKD HK$ | NZD NZ$ | SGD S$ | MXN | SEK | NOK | DKK | PLN zł | RUB ₽ | KRW ₩ | TRY ₺ TL | BTC | kr
    % percent pct | ‰ | pp | bp bps | ppm | ppb | ° deg degree 度 | °C celsius | °F fahrenheit | kelvin | rad radian
    m meter metre 米 | km KM Km kilometer kilometre 公里 千米 | cm centimeter centimetre 厘米 | mm millimeter millimetre
    nm | μm | mi mile | ft foot feet | in inch inches | yd yard | ha hectare | acre | unit | dozen
    g gram 克 | kg KG Kg kilogram kilo 公斤 千克 | mg milligram | μg mcg | lb lbs pound | oz ounce | ton | tonne
    L l liter litre | mL ml milliliter millilitre | dL dl | gal gallon | cup | tsp teaspoon | tbsp tablespoon
    s sec second 秒 | ms millisecond | μs | ns | min minute 分钟 | h hr hrs hour 小时 | day 天 | week | month
    yr year 年 | mph | kph | rpm | Hz hertz | kHz | MHz | GHz | mol mole | mmol | IU | dB | psi | atm | bar | Pa | kPa
    MPa | W watt | mW | kW kilowatt | MW | GW | Wh | kWh | MWh | J joule | kJ | MJ | cal calorie | kcal | eV | keV | MeV
    V volt | mV | kV | mA | mAh | ampere amp | Ω ohm | N newton | kN | byte | bit | kB KB | MB | Mb | GB | Gb | TB
    KiB | MiB | GiB | Mbps | Gbps | am AM a.m a.m. | pm PM p.m p.m. | BC BCE B.C B.C. bc | AD CE A.D A.D.
"""
_NAMES = {
    spelling: names[0]
    for names in map(str.split, re.split(r"[|\n]", _SPELLINGS))
    for spelling in names
}  # fmt: skip
_COMPOUND_NAMES = {"mi/h": "mph", "km/h": "kph"}
# These change what the number is, so 5% is not 5.
_ESSENTIAL = frozenset({"%", "‰", "pp", "bp", "ppm", "ppb", "am", "pm", "BC", "dozen"})
_NO_NOUNS = re.compile(
    r".*(?:ss|us|is|ths|ions)|mil.*|bil[hl].*|thirds|halves|quarters|tens|dozens|hundreds|thousands|does|equals|means|gives|makes"
    r"|times|perhaps|always|towards|sometimes|remains|seems|works|fits"
)
CURRENCY = rf"(?:US|HK|NZ|[ACRS])\$|[{CURRENCY_SIGNS}]|(?:USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|Rs\.?)(?= ?-?\d)"
_UNSPACED = "|".join(sorted((name for name in _NAMES if name >= "\u3400"), key=len, reverse=True))
_PART = re.compile(
    r" ?(?P<per>/ ?|per (?!cent\b)|an? (?=(?:hour|day|week|month|year)\b))?(?P<shape>square |sq\.? |cubic )?"
    rf"(?P<name>{_UNSPACED}|per cent\b|(?:° ?|degrees? )(?:[CF]|[Cc]elsius|[Ff]ahrenheit)\b|[apAB]\.[mCD]\b\.?"
    rf"|[%‰°{CURRENCY_SIGNS}]|[^\W\d_\u3040-\u9fff]+(?![\w'-]))"
    r"(?:\^\{?(?P<power>-?\d)\}?| (?P<raised>squared|cubed)\b)?"
)
_POWERS = {"square": "2", "sq": "2", "squared": "2", "cubic": "3", "cubed": "3"}


class Unit(NamedTuple):
    """The unit of a number. An `essential` one must stand on both sides, and a `counted` one is a noun: 5 apples."""

    name: str = ""
    essential: bool = False
    counted: bool = False

    def agrees_with(self, other: "Unit") -> bool:
        """Tell whether two units are the same, or one is missing and the other not essential."""
        if self.name and other.name:
            return self.name == other.name
        return not (self.essential or other.essential)


def unit_at(text: str, start: int, currency: str = "") -> tuple[Unit, int]:
    """Read the unit that stands at `start`, after a number that had `currency` before it, and find where it ends.

    >>> unit_at("5 square metres of it", 1), unit_at("$5 per hour", 2, "$")[0].name
    ((Unit(name='m^2', essential=False, counted=False), 15), '$/h')
    """
    names = [_NAMES.get(currency.rstrip("."), currency)] if currency else []
    essential = counted = False
    while part := _PART.match(text, start):
        written = part["name"]
        name = _known(written)
        is_a_decade = part[0] == "s" and text[start - 1 : start] == "0"
        if is_a_decade or (written == "in" and text[part.end() : part.end() + 3].strip(" .")):
            break
        if name is None and (part["per"] or (not names and _is_a_plural(written))):
            name = written.lower().removesuffix("s")
            counted = not names
        if name is None or ((part["per"] or "").startswith("/") and not names):
            break
        # A capital marks a name, such as 50 Cent or 12 Monkeys.
        essential = essential or name in _ESSENTIAL or (written.istitle() and written not in _NAMES)
        power = part["power"] or _POWERS.get((part["shape"] or part["raised"] or "").strip(". "))
        name = f"{name}^{power}" if power else name
        if names != [name]:  # "$5 dollars"
            names.append(f"/{name}" if part["per"] else name)
        start = part.end()
    whole = " ".join(names).replace(" /", "/")
    return Unit(_COMPOUND_NAMES.get(whole, whole), essential, counted), start


def _known(written: str) -> str | None:
    if written in _NAMES:
        return _NAMES[written]
    if scale := re.fullmatch(r"(?:° ?|degrees? )([CcFf]).*", written):
        return f"°{scale[1].upper()}"
    word = written.lower().replace(" ", "")
    singular = word.removesuffix("s")
    return (_NAMES.get(word) or _NAMES.get(singular)) if len(singular) > 2 else None


def _is_a_plural(word: str) -> bool:
    return len(word) > 3 and word.lower().endswith("s") and not _NO_NOUNS.fullmatch(word.lower())
