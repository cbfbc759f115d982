"""Patterns for column names and labels in common languages: totals, counts, weights and others.

A match is only a hint. Callers also check that the values are consistent with it.
"""

import re
from collections.abc import Hashable

_TOTAL_WORDS = (
    "totals?|_t|total[eit]|totaux|totaa?l|totalen|total g[eé]n[eé]ral|gesamt(?:summe|ergebnis)?"
    "|insgesamt|zusammen|i ?alt|yhteensä|razem|ogółem|celkem|spolu|összesen|ukupno|skupaj|kokku"
    "|toplam|jumlah|всего|итого?|усього|всього|общо|σύνολο|合计|合計|总计|總計|総計|総数|小计|小計"
    "|합계|총계|소계|المجموع|الإجمالي|कुल|รวม|tổng(?: cộng| số)?"
)
# These words may denote a total, but can also be ordinary levels.
_ALL_WORDS = (
    "all|any|both|sum|summe|summa|suma|soma|somme|overall|margin|alle|alla|kaikki|tous|toutes"
    "|ensemble|tod[oa]s|tutt[ie]|ambos|beide|wszyscy|все|σ|全体|全部|计|計|전체|계"
)
_IS_TOTAL = re.compile(
    rf"\W*((grand|row|column|col|sub)[ _-]?)?({_TOTAL_WORDS})( ?\(?n\)?)?\W*", re.I
)
_MENTIONS_TOTAL = re.compile(rf"\b(sub)?({_TOTAL_WORDS})\b", re.I)
_STARTS_WITH_ALL = re.compile(rf"\W*({_ALL_WORDS})\b", re.I)
_COUNT = re.compile("counts?|freq|frequency|n", re.I)
_MAY_BE_COUNT = re.compile(
    r"size|len|length|value|obs_value|observations?|cases|people|persons|population|deaths|tally"
    r"|(n|no|nb|num|number)([ _.].*)?|(.*[ _.])?(counts?|cnt|freq|frequency)([ _.(].*)?"
    r"|anzahl.*|häufigkeit|fälle|effectifs?|fr[eé][qc]u[eê]n(ce|cia|za|tie)|nombre|n[uú]mero"
    r"|cantidad|recuento|conteo|casos|contagem|quantidade|conteggio|aantal|anta[l]+|lukumäärä"
    rf"|liczba|počet|sayı|количество|число|частота|频数|人数|数量|度数|件数|빈도|{_TOTAL_WORDS}",
    re.I,
)
_WEIGHT = re.compile(
    r".*(weights?|wght|wgt|gewicht(ung)?)\d*|(.*[_ .]|.{3,})?wt|(weight|wght|wgt|wt)([_.]\w+|\d+)"
    r"|poids|peso|vekt|vikt|waga",
    re.I,
)
_SURVEY_WEIGHT = re.compile(
    r"(?i:.*(wght|wgt)p?\d*|wt(ss|mec|int|fa|dr|saf).*|.*pond[eé]ra(tion|ción|dor)|.*gewichtung"
    r"|(.*[_ .])?(sampl(e|ing)|survey|svy|design|per(son)?|hh|household|rak(ed|ing)"
    r"|rep(licate|(?=\w*\d))|post_?strat\w*|an|d|p)[_ .]?(weights?|wt)\d*"
    r"|fexp|fac(tor)?_?exp\w*)|[A-Z_\d]{3,}WT\d*"
)
_PHYSICAL_WEIGHT = re.compile(
    r"^pre|birth|body|baby|net|gross|dry|wet|curb|kerb|gain|loss|change"
    r"|(^|[_ .])(kg|g|lbs?|oz)($|[_ .])",
    re.I,
)
_ID_SUFFIX = r"(id|key|no|nr|num|number|code)"
# The next four patterns are matched against a name converted to snake_case.
_IDENTIFIER = re.compile(
    r"id|uu?id|guid|key|serial|seqn|idno|pid|ssn|mrn|rownames|(\w+_)?(e_?mail(_address)?|uuid)"
    r"|(tele)?phone(_number)?|(first|last|full|sur)_?name|ip_address"
    r"|(\w+_)?(case|record|row|resp\w*|person|hh|household|member|account|order|transaction|session"
    rf"|visit|device|student|employee|subj|unique)_?id|(\w+_(?=\w+_{_ID_SUFFIX}))?"
    rf"(respondent|participant|patient|subject|customer|client|user)(_?{_ID_SUFFIX}|_?name)?"
)
_AREA = re.compile(
    r"(\w+_(?<!per_))?(county|tract|district|municipality|commune|region|province|state|country"
    r"|city|town|village|ward|precinct|authority|school|hospital|clinic|site|store|zip|postcode"
    rf"|postal|fips|geoid|puma|cbsa|[lm]soa|psu|stratum|cluster)(_?{_ID_SUFFIX}|_?name|_?fi?ps?)?"
)
_CODE = re.compile(r"(\w+_)?(id|key|code)")
_TIME = re.compile(r"(\w+_)?(year|yr|month|week|day|time|period|age)s?")
_PERSONAL_VALUE = re.compile(r"[^@\s]+@[^@\s]+\.\w+|[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}", re.I)
_NONRESPONSE = re.compile(
    r"\W*(refus(ed|al)|declined|(do not|don.?t|can.?t) (know|say|choose)|dk|no (answer|response)"
    r"|not (applicable|answered|asked|ascertained|stated|available|in universe)|inapplicable|iap"
    r"|n/?a|niu|missing|unknown|skipped|prefer not|keine angabe|wei(ß|ss) nicht|ne sait pas"
    r"|no sabe|no contesta)\b.*",
    re.I,
)
_NOT_COUNTS = re.compile(
    r"margin of error|\bmoe\b|standard error|confidence interval|percent|%|\d{3}(M|PE|PM)$", re.I
)
# Abbreviations of "not available", spreadsheet errors such as #DIV/0!, and bare signs.
_NA_TOKEN = re.compile(
    r"na|nan|nat|null|<na>|\\N|(n[./][acrsv]|k\.a|s[./][odi]|н[./]д)\.?"
    r"|#[^\W\d]\S*[!?]|#¡\S+|#n/?[advb]|#н/д|[-.?:*…\N{EN DASH}\N{EM DASH}]+",
    re.I,
)


def _matches(pattern: re.Pattern[str], label: Hashable) -> bool:
    """Return whether `label` is a string that matches `pattern` once it is stripped."""
    return isinstance(label, str) and pattern.fullmatch(label.strip()) is not None


def is_total_label(label: Hashable) -> bool:
    """Return whether `label` says "Total" and nothing else."""
    return _matches(_IS_TOTAL, label)


def mentions_total(label: Hashable) -> bool:
    """Return whether `label` contains a word for a total, as "North total" does."""
    return isinstance(label, str) and _MENTIONS_TOTAL.search(label) is not None


def may_be_total(label: Hashable) -> bool:
    """Return whether `label` mentions a total or starts like one, as "All areas" does."""
    return mentions_total(label) or (isinstance(label, str) and bool(_STARTS_WITH_ALL.match(label)))


def is_count_name(name: Hashable) -> bool:
    """Return whether `name` unambiguously denotes counts, as `n` and `freq` do."""
    return _matches(_COUNT, name)


def may_be_count_name(name: Hashable) -> bool:
    """Return whether `name` may denote counts. Some matches, such as `size`, can be variables."""
    return _matches(_MAY_BE_COUNT, name)


def is_weight_name(name: Hashable) -> bool:
    """Return whether `name` may denote survey weights, as `weight` does."""
    is_candidate = _matches(_WEIGHT, name) and not _PHYSICAL_WEIGHT.search(str(name))
    return is_candidate or is_survey_weight_name(name)


def is_survey_weight_name(name: Hashable) -> bool:
    """Return whether `name` unambiguously denotes survey weights, and not a physical weight."""
    return _matches(_SURVEY_WEIGHT, name) and not _PHYSICAL_WEIGHT.search(str(name))


def _matches_snake_case(pattern: re.Pattern[str], name: Hashable) -> bool:
    """Return whether `name` is a string that matches `pattern` once converted to snake_case."""
    if not isinstance(name, str):
        return False
    snake_case_name = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).strip("_").lower()
    return pattern.fullmatch(snake_case_name) is not None


def is_identifier_name(name: Hashable) -> bool:
    """Return whether `name` denotes an identifier of people or records, as `patientId` does."""
    return _matches_snake_case(_IDENTIFIER, name)


def is_area_name(name: Hashable) -> bool:
    """Return whether `name` denotes areas or institutions, as `county_id` does."""
    return _matches_snake_case(_AREA, name)


def is_code_name(name: Hashable) -> bool:
    """Return whether the integers in a column called `name` are codes, not quantities."""
    is_simple_name = isinstance(name, str) and (
        name.isalpha() or name.lower().endswith(("zip", "fips"))
    )
    # A column called "school" often holds years of schooling.
    is_area = is_simple_name and is_area_name(name) and str(name).lower() != "school"
    return is_area or _matches_snake_case(_CODE, name)


def is_time_name(name: Hashable) -> bool:
    """Return whether `name` denotes a time or an age, as `birth_year` does."""
    return _matches_snake_case(_TIME, name)


def is_personal_value(label: Hashable) -> bool:
    """Return whether `label` is an email address or a UUID."""
    return _matches(_PERSONAL_VALUE, label)


def is_nonresponse(label: Hashable) -> bool:
    """Return whether `label` denotes item nonresponse, as "Refused" and "Don't know" do."""
    return _matches(_NONRESPONSE, label)


def describes_non_counts(heading: str) -> bool:
    """Return whether `heading` names margins of error or percentages."""
    return _NOT_COUNTS.search(heading) is not None


def is_na_token(label: Hashable) -> bool:
    """Return whether `label` is a conventional token for a missing value, such as "NA"."""
    return _matches(_NA_TOKEN, label)
