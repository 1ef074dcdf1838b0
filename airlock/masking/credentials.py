"""Secrets: by a provider's format, by their place in a URL or header, or by their key."""

from __future__ import annotations

import re

from airlock.masking import labels
from airlock.masking.kinds import SECRET, Rule, Span, lazy, words
from airlock.masking.view import MASKED, QUOTES, UNSPACED

_Q = f"[{QUOTES}]"

# What a token starts with, and the rest of it.
_FORMATS = {
    "AKIA|ASIA|ABIA|ACCA|A3T[A-Z0-9]": r"[A-Z0-9]{16}\b",  # AWS
    "ABSK|bedrock-api-key-": r"[\w+/=]{60,}",
    "gh[pousr]_|github_pat_": r"\w{20,}",
    "gl(?:pat|dt|rt|ptt|cbt|ft|ffct|oas|soat|imt|agent)-": r"[\w-]{18,}(?:\.\w\w\.?\w{7,})?",
    "xox[abcdeoprs]-|xoxe\\.xox[bp]-|xapp-": r"[\w-]{10,}",  # Slack
    "[sr]k_(?:live|test|prod)_|whsec_": r"[\w+/=]{10,}",  # Stripe
    "sk-": r"[\w-]{20,}",  # OpenAI, Anthropic and those who follow them
    "AIza|GOCSPX-|1//0|ya29\\.": r"[\w-]{24,}(?:\.[\w-]{8,})*",  # Google
    "SG\\.": r"[\w-]{16,}\.[\w-]{16,}",  # SendGrid
    "SK|key-|dapi|dose": r"[0-9a-fA-F]{32}(?:-\d)?\b",  # Twilio, Mailgun, Databricks
    "pypi-Ag|dckr_(?:pat|oat)_|sq0(?:atp|csp|idp)-|sntry[su]_|sl\\.[uB]": r"[\w.+/=-]{20,}",
    "hv[sbr]\\.|dp\\.(?:pt|st|sa|ct)\\.|dt0c01\\.|pat-(?:na|eu)1-|sk\\.eyJ": r"[\w.-]{22,}",
    "ATATT3|ATCTT3|ATBB|EAA[A-Z]|AKCp|eyJrIjoi|cmVmdGtu|LS0tLS1CRUdJTi[B][SPEO]": r"[\w+/=-]{28,}",
    "AGE-SECRET-KEY-1|PMAK-|NRAK-|NRII-|LTAI|CCIPAT_|GR1348941|fo1_": r"[\w+/=-]{20,}",
    "fm[12][ar]?_|glc_|ops_eyJ|FLWSECK|EZ[AT]K|CLOJARS_|duffel_(?:live|test)_": r"[\w+/=-]{32,}",
    "A3-": r"[A-Z0-9]{6}(?:-[A-Z0-9]{5,11}){4,5}",  # 1Password
    "sha256~|p8e-|fio-u-|tk-us-|CFPAT-|SWMTKN-1-": r"[\w=-]{32,}",  # OpenShift, Adobe and others
    "xkeysib-|xsmtpsib-|tskey-|pplx-|xai-|nvapi-|tvly-|pul-|fc-|pa-|rk-": r"[\w-]{30,}",
    """npm_ hf_ api_org_ gsk_ r8_ sk_ re_ do[opr]_v1_ shp(?:at|ca|pa|ss)_ lin_(?:api|oauth)_ ntn_
    secret_ sbp_ sb_secret_ glsa_ pscale_(?:tkn|pw|oauth)_ rubygems_ figd_ nfp_ lsv2_ pcsk_
    sq[apu]_ rnd_ bkua_ hrku- HRKU- vc[piak]_ napi_ e2b_ wandb_v1_ sgp_ pnu_ cfut_ rdme_
    shippo_(?:live|test)_ waka_ fw_ tgp_v1_ jina_ APP_USR- ph[xs]_ tfp_ csk- xa[ap]t- AQVN y0_
    amzn\\.mws\\. Atz[ar]\\| access-(?:production|sandbox)-
    access_token\\$(?:production|sandbox)\\$\\w+\\$ AstraCS:\\w+:
    """: r"[\w-]{24,}=*",
    "AVNS_|npg_": r"[\w-]{12,}",  # Aiven, Neon
    "v1\\.0-": r"[0-9a-f]{24}-[0-9a-f]{146}",  # Cloudflare
    "mlsn\\.|dtn_": r"[0-9a-f]{64}",  # MailerSend, Daytona
    "oy2": r"[a-z0-9]{43}\b",  # NuGet
    "eyJhdXRocyI6|ewoJImF1dGhz": r"[\w+/=]{28,}",  # Docker's logins
    "IQoJb3JpZ2lu|FwoGZXIvYXdz": r"[\w+/=]{100,}",  # AWS sessions
    "pat[A-Za-z0-9]{14}\\.": r"[0-9a-f]{64}",  # Airtable
    "eyJ": r"[\w-]{8,}={0,2}\.[\w-]{2,}={0,2}\.[\w-]*(?:\.[\w-]+){0,2}|[\w-]{8,}(?:\.[\w-]*){4}",
}


_STARTS = ["|".join(start.split()) for start in _FORMATS]
_FORMAT = lazy("(?a)" + "|".join(map("(?:{})({})".format, _STARTS, _FORMATS.values())))
_GENERATED = lazy(
    r"[a-z][A-Z][a-z]?[A-Z]|\d[A-Za-z]+\d|[A-Za-z]\d+[A-Za-z]{2}|\d{6}|[A-Za-z\d]{24}"
)
_JOINED_WORDS = lazy(r"(?:[A-Za-z\d]{1,14}+_){2,}+[a-z_]+")
_BEGINS_NAMES = lazy(r"(?:[a-z]{2,3}|secret|napi|rubygems|tvly|tskey|pplx)[-_]|hv|sl\.|ATBB|LTAI")


def _provider_token(text: str, start: int, _: int) -> Span | None:
    start += 3 * (text[start] == "%")
    if not (match := _FORMAT.match(text, start)):
        run = _REST.match(text, start)
        return (start, run.end(), "") if run and len(run[0]) > 256 else None
    token, rest = match[0].rstrip("."), match[match.lastindex or 0]
    is_name = _BEGINS_NAMES.fullmatch(match[0].removesuffix(rest)) and (
        _JOINED_WORDS.fullmatch(rest) or not _GENERATED.search(rest)
    )
    return start, start + len(token), "" if is_name else SECRET


# Any other provider's: a short prefix and a long random rest, or a prefix that says what it is.
_SAYS_SECRET = "(?:live|test|prod|[po]at|sk|key|apikey|api|secret|token)"
_PREFIXED = lazy(
    rf"(?a)(?<![\w+/.-])(?!sha\d|md5|pk[_-]|pub|c[sh]_|phc_|id[_-]|page|cur|next)"
    rf"(?:[a-z]{{2,12}}[_-]{_SAYS_SECRET}[_-]([\w-]{{20,200}}+)"
    r"|[a-z]{2,8}_([A-Za-z0-9]{32,64}+))(?![\w+/=-]|\.\w)"
)
_LONG_HEX = lazy(r"[0-9a-f]{32,}")


def _prefixed_token(text: str, start: int, _: int) -> Span | None:
    if not (match := _PREFIXED.match(text, start)):
        return None
    if not (looks_random(match[match.lastindex or 0]) or _LONG_HEX.fullmatch(match[1] or "")):
        return None
    return None if labels.cue(text, start) == (labels.ID, 0) else (*match.span(), SECRET)


# Formats that have no prefix, or that follow fixed text: a telling part for RE2, and the whole.
# The group, if any, is the secret.
_SHAPES = {
    r"\d:AA[\w-]{8}": r"\b(?:bot)?(\d{8,10}:AA[\w-]{30,})",  # Telegram
    r"\.[\w-]{6}\.[\w-]{27}": r"\b[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,}",  # Discord
    r"[0-9a-f]-us\d": r"\b[0-9a-f]{32}-us\d\d?\b",  # Mailchimp
    r"\dQ~": r"\b[\w~.]{3}\dQ~[\w~.-]{30,}[\w~-]",  # Microsoft Entra
    r"\.atlasv1\.": r"\b\w{14}\.atlasv1\.[\w=-]{40,}",  # Terraform
    r"\$2[abxy]\$": r"\$2[abxy]\$\d\d\$[\w./]{53}",  # password hashes
    r"\$argon2": r"\$argon2(?:id|i|d)\$v=\d+\$[mtp=,\d]+\$[\w./+$=]{22,}",
    r"\$(?:[156y]|apr1)\$": r"\$(?:[156y]|apr1)\$[\w./+$=]{22,}",
    r"hooks\.slack\.com/": r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{20,})",
    "/webhookb2/": r"\.webhook\.office\.com/webhookb2/([\w@/-]{60,})",
    "/api/webhooks/": r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{30,})",
    "(?i:identified (?:with|by)) ": r"(?i:identified (?:with \w+ )?by) '([^'\"\n]+)'",
    r"(?:\+ASt|ACDb|AzFu)[\w+/-]*==|JQQJ9": (  # Azure's keys carry a signature
        r"(?<![\w+/])(?:[\w+/]{76}(?:\+ASt|ACDb)[\w+/]{6}=="
        r"|[\w-]{44}AzFu[\w-]{6}==|\w{52}JQQJ9\w{27,31})"
    ),
    ":APA91b": r"\bAAAA[\w-]{7}:APA91b[\w-]{100,}",  # Firebase
    "::server:": r"K10[0-9a-f]{64}::server:\w{16,}",  # K3s
    r"\b00D\w+!": r"\b00D\w{12}![\w.]{80,}",  # Salesforce
    r"\b1000\.[0-9a-f]{8}": r"1000\.[0-9a-f]{32}\.[0-9a-f]{32}",  # Zoho
    r"pbkdf2[_:-]sha|scrypt:\d": r"(?:pbkdf2[_:-]sha\d+|scrypt)[$:][\d:]+\$[\w./+$]{22,}=*",
    r"\{S?SHA\d*\}|SCRAM-SHA-256\$": r"(?:\{S?SHA\d*\}|SCRAM-SHA-256\$)[\w+/=:$]{26,}",
    r"\.azurewebsites\.net/": r"\.azurewebsites\.net/\S{0,120}?[?&]code=([\w%/=-]{30,})",
    r"Private-Lines: ": r"Private-Lines: \d+\s+([\w+/=]{20,}(?:\s+[\w+/=]++(?![:-]))*)",  # PuTTY
}
_SHAPE = lazy("(?a)" + "|".join(_SHAPES.values()))


def _shaped_token(text: str, start: int, end: int) -> Span | None:
    for first in _SHAPE.finditer(text, max(0, start - 80), min(end, start + 200) + 300):
        if first.start() <= start < first.end() and (match := _SHAPE.match(text, first.start())):
            group = match.lastindex or 0
            return None if is_blank(match[group]) else (*match.span(group), SECRET)
    return None


_KEY_BLOCK = lazy(
    r"-{4,5} ?BEGIN (?:[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?|OpenVPN [\w -]{3,30}?) ?-{4,5}"
    r"(?:(?P<whole>(?:[^-]|-(?!---)){16,16000}+)-{4,5} ?END [\w ]{11,42}-{4,5}"
    r"|(?:\s+(?:[\w+/=]{16,}|[A-Z][\w-]+: [\w,-]+))+)"  # a file that was cut short
)
_BASE64 = lazy(r"[\w+/]{12}")


def _private_key(text: str, start: int, _: int) -> Span | None:
    match = _KEY_BLOCK.match(text, start)
    return (start, match.end(), SECRET) if match and _BASE64.search(match[0]) else None


_KEY_MEMBER = lazy(rf"{_Q}\w+{_Q}: ?{_Q}([\w-]{{22,}})")


def _web_key(text: str, start: int, _: int) -> Span | None:
    """A private member of a JSON Web Key. Its `kty` may be too far off, so its length tells."""
    match = _KEY_MEMBER.match(text, start)
    if not match or not looks_random(match[1]):
        return None
    is_short_key = text[start + 1] in "dk" and len(match[1]) in (43, 64, 86, 88)
    return (*match.span(1), SECRET) if is_short_key or len(match[1]) >= 170 else None


_USERINFO = rf"[^\s/{QUOTES}]{{1,256}}|(?!\d+/|port/|[${{<%])[^\s@,{QUOTES}]{{1,128}}"  # no path
_URL_PASSWORD = lazy(rf"://(?:[^\s:/?#{QUOTES}]{{0,128}}:({_USERINFO})|(\w{{20,256}}))@[\w\[$<{{%]")


def _url_password(text: str, start: int, _: int) -> Span | None:
    if not (match := _URL_PASSWORD.match(text, start)):
        return None
    group = match.lastindex or 0
    if (
        is_blank(match[group])
        or match[group].endswith("]")
        or (group == 2 and not _MIXED.match(match[2]))
    ):
        return None
    return (*match.span(group), SECRET)


_SCHEME = (
    r"(?i:bearer|basic|token|bot|apikey|api-key|key|ssws|ntlm|negotiate|oauth|digest|aws4[\w-]*"
    r"|[a-z-]{2,20}(?= [\w.~+/=:-]{20}))"
)
_HEADER = lazy(
    rf"(?a)[{QUOTES}\]]{{0,2}} ?[:=,] ?[{QUOTES}]?(?:({_SCHEME}) +)?([\w.~+/=:|-]{{4,}})"
)
_SCHEME_NAME = lazy(r"(?i)[a-z-]+-(?:key|token)")
_BEARER = lazy(r"(?a) +([\w.~+/=|-]{12,})")
_COOKIES = lazy(rf"[{QUOTES}]? ?: ?[{QUOTES}]?([\w.-]+=[^\n\r{QUOTES}]{{6,}}+)")
_COOKIE_SETTINGS = lazy(r"(?i);\s*(?:path|domain|expires|max-age|secure|httponly|samesite)\b")


def _header(text: str, start: int, end: int) -> Span | None:
    name = text[start].lower()
    if name == "c":
        if not (match := _COOKIES.match(text, start + len("cookie"))):
            return None
        if MASKED in match[1]:
            return start, match.end(), ""
        value = _COOKIE_SETTINGS.split(match[1], 1)[0].rstrip()
        return match.start(1), match.start(1) + len(value), SECRET
    if name == "b":
        match = _BEARER.match(text, start + len("bearer"))
    else:
        match = _HEADER.match(text, start + len("authorization"))
    if not match:
        return None
    start, value = match.start(match.lastindex or 0), match[match.lastindex or 0].rstrip(".")
    is_word = value.lower() in ORDINARY or _NAMES_A_SECRET.fullmatch(value)
    if _SCHEME_NAME.fullmatch(value):
        return None
    after_scheme = name == "a" and match[1] and not is_word and not is_blank(value)
    return (start, start + len(value), SECRET) if after_scheme or _looks_made(value, 8) else None


# Values under a key

_BLANK = lazy(
    r"(?i)\s*(?:\$\{.*|\$\(.*|(?-i:\$[A-Z_]+|\$[a-z_]+)|\{\{.*|\{[\w.\[\]!:]*\}|%\(\w+\)s|%[sr]|%\w+%"
    r"|<[^<>]*>|\[?(?:redacted|filtered|hidden|masked)\]?|x{3,}|[\W_]*|your[ _-][a-z _-]+"
    r"|none|null|nil|true|false|undefined|string|n/a)\s*"
)
ORDINARY = words(
    """a an the to of in on or and not no yes is if for with from this that it be as by must should
    can may will str int bool bytes any object text dict list optional required value self cls
    await new lambda function def var let const return pass default unset empty set missing invalid
    incorrect wrong expired changed reset ok off enabled disabled read write error failed unknown
    token credentials header auth authentication scheme secretstr varchar char number boolean"""
)
_NAMES_A_SECRET = lazy(r"(?i)[a-z_.]*(?:pass|pwd|secret|token|key|auth|cred)[a-z_.]*")
_CODE = lazy(
    r"[$*&!@:-]*[A-Za-z_][\w.]*(?:[(\[<].*|(?:\.|->|::)[A-Za-z_]+)|[(\[{<|>/~].*|\.\.?/.*|\w+://.*"
)
_NAME = lazy(r"_*[A-Za-z]+(?:_[A-Za-z]+)*_*|[A-Za-z_]\w*(?:_\w+|\.[A-Za-z_]\w*)")
_WORD = r"[A-Z]?[a-z]{2,15}+|[A-Z]{2,8}(?=[A-Z][a-z]{3})|[A-Z]{2,15}+|[a-zA-Z]\b"
_WORDY = lazy(rf"[\W_]*(?:(?:{_WORD})\d{{0,3}}+(?:[\W_]++|\Z|(?=[A-Z][a-z]|[A-Z]+[a-z]{{3}})))+")
_MIXED = lazy(r"(?=.*[^\W\d_]).*[\d!@#$%^&*]")
_ADDRESS = lazy(r"0x[0-9a-fA-F]{1,40}|\w+://.*|arn:.*|[~.]{0,2}/[\w.-]+/[a-z.].*|\d{4}-\d\d-\d\d.*")
_REGEX = lazy(r"\(\?:|\[\^?\w-\w")
_SHORTEST: dict[str | None, int] = {labels.TOKEN: 6, labels.KEY: 16, labels.MATERIAL: 24}


def is_blank(value: str) -> bool:
    """Whether this only stands where a secret would: a template's variable, stars, nothing."""
    return MASKED in value or _BLANK.fullmatch(value) is not None


def _looks_made(value: str, shortest: int) -> bool:
    """Whether this looks generated or chosen to be hard to guess, rather than like a name."""
    if len(value) < shortest or " " in value or is_blank(value) or _ADDRESS.fullmatch(value):
        return False
    if len(value) > 200 or (value.isdigit() and len(value) >= 16):
        return True
    if _REGEX.search(value):
        return False
    if _WORDY.fullmatch(value):
        return (shortest < 16 and sum(map(str.isdigit, value)) >= 3) or looks_random(value)
    return bool(_MIXED.match(value)) or (len(value) >= 12 and value.isascii())


_BASE64_ONLY = lazy(r"(?a)(?!AAAA|MII)[\w+/.-]{12,}+=*")  # those two begin public keys
_SYLLABLES = lazy(r"[a-z]{4,}|[A-Z]{5,}|[A-Z][a-z]{2,}|\d{3,}|[_./-]")
_CHOSEN = lazy(r"[A-Za-z]{4,}+[!@#$%^&*]?\d{2,}+[!@#$%^&*?]*|(?=.*\d)\w++[!#$%^*][\w!@#$%^&*]*")
_TECHNICAL = lazy(r"(?i).*(?:sha|base|int|float|utf|aes|rsa|pkcs|rfc|md|ed|x|cp|iso|win)\d+")
_FILE = lazy(r"\A[a-z_-]{3,}/|\.[a-z\d]{2,4}\Z")  # as an object store's key may be
_SYMBOLS = lazy("[!#$%^&*]")
_ONE_CASE = lazy(r"(?=(?:.*?\d[A-Za-z]){2})(?:[a-z\d]{16,}|[A-Z\d]{16,}|[\da-fA-F-]{36})")


def looks_random(value: str) -> bool:
    """Whether this has letters of both cases, in no order that words or names would have."""
    if value.islower() or value.isupper() or not _BASE64_ONLY.fullmatch(value):
        return False
    sample = value[:200]
    return 4 * sum(map(len, _SYLLABLES.findall(sample))) < 3 * len(sample)


def looks_chosen(value: str) -> bool:
    """Whether this would be taken for a password or a token with little else to go by."""
    if len(value) < 8 or is_blank(value) or _ADDRESS.fullmatch(value):
        return False
    if _CHOSEN.fullmatch(value):
        return not _TECHNICAL.fullmatch(value)
    if len(value) <= 200 and _ONE_CASE.fullmatch(value):
        return True
    is_dotted_name = "." in value and len(value) < 32
    return not is_dotted_name and looks_random(_SYMBOLS.sub("0", value))


def is_secret(label: str | None, value: str) -> bool:
    """Whether `value`, which is known to be data, is a secret under a key with this label."""
    if label == labels.PASSWORD:
        return not is_blank(value)
    if label == labels.MATERIAL:
        return len(value) >= _SHORTEST[label] and looks_random(value) and not _FILE.search(value)
    return label in _SHORTEST and _looks_made(value, _SHORTEST[label])


_NAMED_VALUE = rf"{_Q}?,?\s{{0,40}}{_Q}?[Vv]alue{_Q}? ?[:=]"  # {"name": "PASSWORD", "value": ...}
_ASSIGNS = rf"{_NAMED_VALUE}|(?:{_Q}\]?|\*\*)?[ \t]{{0,24}}(?::=|=>|[:=](?:\*\* )?)|>"
_SAYS = r" (?:is|was|ist|est|es|to):? |[ \t]|['\x01\"], ?"
_TYPED = "(?:: ?(?:str|string|String) )?"
_BELOW = r":(?: [|>]-?)?\r?[\r\n]"
_KEY_END = rf"(?:[_-]?(?i:{'|'.join(sorted(labels.SECRET_SUFFIXES))})|_?\d{{1,2}})?"
_KEY = rf"(?i:{'|'.join(sorted(labels.SECRET_WORDS))}){_KEY_END}"
_QUALIFIERS = "api|access|secret|private|auth|mot de|license|encryption|signing|master|subscription"
_KEY_BACKWARDS = lazy(rf"[\w.-]+(?: (?i:{_QUALIFIERS[::-1]})\b)?")
_BARE = rf"[^\s{QUOTES}{UNSPACED}]"
_VALUE = lazy(
    rf"(?:{_TYPED}(?==))?(?:(?P<below>{_BELOW})|(?P<sign>{_ASSIGNS})|{_SAYS})"
    rf"(?P<gap>[ \t]{{0,24}})"
    rf"(?:(?P<list>\[\s{{0,40}})?[bru]?(?P<quote>{_Q})(?P<quoted>(?:(?!(?P=quote))[^\n])*+)"
    rf"(?P<closed>(?P=quote))?|(?P<bare>{_BARE}{{1,256}}+(?:'\b{_BARE}{{1,64}}+)?))"
)
_NEXT_ITEM = lazy(rf",\s{{0,40}}({_Q})(?P<quoted>[^\n{QUOTES}]*+)\1")
_BARE_END = lazy(r"[&;,](?=[\w.-]{1,40}[=:])|</|\)\]\(|[,;.)\]}]{1,8}\Z")
_PHRASE = lazy(r"(?: [a-z0-9]{1,20}){1,7}(?= ?(?:[\n\r\"]|\Z))")
_LINE_END = lazy(r"[ \t]{0,8}(?:[\n\r#]|\Z)")
_ENDS_A_STRING = lazy(r"[\s,:;)}\]+%.]")


_KEY_WORD = lazy(rf"{_KEY}(?={_ASSIGNS}|{_SAYS})")
_ELEMENT = lazy(r"([^\s<>]{1,200}+)</")
_DOTTED = lazy(r"[A-Za-z]+(?:\.[A-Za-z_]+)+(?:[@/].*)?")
_REST = lazy(r"[\w.~+/=%-]+")
_TYPE_NAME = lazy(
    r"(?:\w{1,40}\.[A-Z]\w{1,40}|_?[A-Z]{1,5}(?:[a-z]{2,15}[A-Z]{0,6}){1,6}+)(?:[,)<]| \|)"
)
_REFERENCE = lazy(r"&[a-z_]+ ")  # a type in Rust, an anchor in YAML
_BRACKETS = lazy(r"[()\[\]{}]")


def key_before(text: str, end: int) -> tuple[str, str]:
    """The key that ends here, and the character before it."""
    before = text[max(0, end - 80) : end][::-1]
    key = name[0][::-1] if (name := _KEY_BACKWARDS.match(before)) else ""
    return key, before[len(key) : len(key) + 1]


def _keyed(text: str, start: int, _: int) -> Span | list[Span] | None:
    if not (word := _KEY_WORD.match(text, start + 2 * (text[start] == "-"))):
        return None
    key, before = key_before(text, word.end())
    label = labels.KEY if key == "key" and before in ("?", "&") else labels.label(key)
    if label not in labels.SECRETS or label == labels.MATERIAL:  # `mentions` finds those
        return None
    if not (match := _VALUE.match(text, word.end())):
        return None
    if match["sign"] == ">":
        element = _ELEMENT.match(text, match.start() + 1) if before in ("<", ":") else None
        return (*element.span(1), SECRET) if element and is_secret(label, element[1]) else None
    if before == match["sign"] == ":" and not match["gap"]:  # a part of an ARN or a Redis key
        return None
    return _quoted(match, key, label) if match["quote"] else _bare(match, key, label, before)


def _quoted(match: re.Match[str], key: str, label: str | None) -> list[Span]:
    value, sign = match["quoted"], match["sign"] or ""
    if sign[:1] != match["quote"] and _ENDS_A_STRING.match(value):  # as in input("Password: ")
        return []
    if match["below"]:  # perhaps a docstring, or the first key of a mapping
        label = labels.TOKEN
    elif not sign and match[0][0] != " ":  # two arguments of a call, or two items of a list
        label = labels.TOKEN if key.isupper() else labels.KEY
    elif not match["closed"] or (key.isupper() and key.lower() in value.lower()):
        label = labels.TOKEN
    items = [match]
    while match["list"] and (item := _NEXT_ITEM.match(match.string, items[-1].end())):
        items.append(item)
    return [(*item.span("quoted"), SECRET) for item in items if is_secret(label, item["quoted"])]


def _bare(match: re.Match[str], key: str, label: str | None, before: str) -> Span | None:
    start, sign = match.start("bare"), (match["sign"] or "") + match["gap"]
    value = _BARE_END.split(match["bare"], 1)[0]
    end = start + len(value)
    in_env_file = key.isupper() and sign == "=" and value[:1] not in "/("
    if in_env_file and key.endswith("_TOKEN"):
        label = labels.PASSWORD
    is_annotation = sign.lstrip() == ": " and _TYPE_NAME.match(match.string, start)
    is_pointer = (not match["sign"] and value[:1] in "*&") or _REFERENCE.match(match.string, start)
    if is_blank(value) or value[0] == "=" or is_annotation or is_pointer:
        return None
    ends_line = _LINE_END.match(match.string, match.end()) and match["bare"] == value
    if match["below"] and (not ends_line or value.endswith(":")):
        return None
    is_name = sign == ": " and ends_line and _DOTTED.fullmatch(value)
    is_data = in_env_file or (is_name and not _NAMES_A_SECRET.fullmatch(value))
    if label != labels.PASSWORD or len(value) > 200 or (_CODE.fullmatch(value) and not is_data):
        shortest = 20 if label == labels.PASSWORD else _SHORTEST[label] if match["sign"] else 12
        if _BRACKETS.search(value) or _DOTTED.fullmatch(value) or not _looks_made(value, shortest):
            return None
        rest = _REST.match(match.string, end) if len(value) > 200 else None
        return start, rest.end() if rest else end, SECRET
    if match["sign"] or key.startswith("--"):
        return _bare_password(match.string, start, end, key, sign, before)
    return (start, end, SECRET) if len(value) > 5 and _MIXED.match(value) else None


def _is_variable(value: str, key: str, sign: str) -> bool:
    return not value.islower() or value.strip("_") in key.lower() or (" =" in sign and "_" in value)


def _bare_password(
    text: str, start: int, end: int, key: str, sign: str, before: str
) -> Span | None:
    """An unquoted value is a password in a configuration file, and a name in code or prose."""
    value = text[start:end]
    if value.lower() in ORDINARY:
        return None
    phrase = _PHRASE.match(text, end) if value.isalnum() and value.islower() else None
    if phrase and ORDINARY.isdisjoint(phrase[0].split()):
        return start, phrase.end(), SECRET
    if not _NAME.fullmatch(value) or _looks_made(value, 8):
        return (start, end, SECRET) if len(value) >= 4 or key.lower() in ("cvv", "cvc") else None
    if key.isupper() and sign == "=" and text[end : end + 1] not in (",", ")"):
        return start, end, SECRET
    if len(value) < 4 or (_NAMES_A_SECRET.fullmatch(value) and _is_variable(value, key, sign)):
        return None
    if sign in ("=", ">", ""):
        found = text[end : end + 1] not in (",", ")") and not value.isupper()
    else:
        indented_code = "=" in sign and before[:1] not in ("", "\n", "\r")
        found = not indented_code and _LINE_END.match(text, end) is not None
    return (start, end, SECRET) if found else None


def _uncounted(pattern: str) -> str:
    """For RE2, the states of whose automaton multiply with each counted repeat."""
    return re.sub(r"\{0,\d+\}", "*", pattern)


RULES = (
    Rule(
        (SECRET,),
        rf"(?:\b|%[23][0-9A-F])(?:{'|'.join(_STARTS)})[\w+/.=-]{{8}}",
        _provider_token,
    ),
    Rule((SECRET,), "|".join(_SHAPES), _shaped_token),
    Rule((SECRET,), r"-{4,5} ?BEGIN (?:[A-Z0-9 ]*PRIVATE KEY|OpenVPN)", _private_key),
    Rule((SECRET,), rf"{_Q}(?:[dpqk]|d[pq]|qi){_Q}: ?{_Q}[\w-]{{22}}", _web_key),
    Rule(
        (SECRET,),
        rf"\b[a-z]+(?:[_-]{_SAYS_SECRET}[_-][\w-]*?\d|_[A-Za-z0-9]{{32}})",
        _prefixed_token,
    ),
    Rule((SECRET,), r'://[^\s/"]+(?::[^\s@,":]*)?@', _url_password),
    Rule((SECRET,), rf"(?i)authorization[{QUOTES}\] ]*[:=,]|\bbearer +\S|cookie{_Q}? ?:", _header),
    Rule(
        (SECRET,),
        rf"{_KEY}(?:{_uncounted(_ASSIGNS)}|(?:{_SAYS})(?:{_Q}|[A-Za-z_-]*[\d!@#$%^&*]))|"
        r"(?i:password|secret|token|key) [A-Za-z]{16}|--password \w",
        _keyed,
    ),
)

# For RE2: the end of a text that may yet turn into a secret that holds spaces.
_BEFORE_VALUE = _uncounted(f"{_TYPED}(?:{_BELOW}|{_ASSIGNS}|{_SAYS})[ \\t]*")
_OPEN_QUOTE = "|".join(rf"{quote}[^{quote}\n]*" for quote in QUOTES)
UNFINISHED = (
    rf"{_KEY}{_BEFORE_VALUE}(?:[bru]?(?:{_OPEN_QUOTE})|\[\s*[bru]?{_Q}[^\]]*)",
    rf"{_KEY}{_TYPED}(?:{_BELOW}|{_uncounted(_NAMED_VALUE)}|{_Q}?[ \t]*[:=]>?)"
    rf"[ \t]*{_BARE}+[a-z0-9 \t]*",
    rf"-password {_BARE}+[a-z0-9 \t]*|(?i:cookie){_Q}? ?: ?{_Q}?[^\n\r{QUOTES}]*",
    r"(?i:identified )[\w ]*'[^'\n]*",
    r"----[- ]?(?:BEGIN[\w ]*|BEGIN (?:[A-Z0-9 ]*PRIVATE KEY|OpenVPN)[\w ]*-+(?:-{0,3}[^-])*-*"
    r"(?: ?(?:E[\w ]*-*)?))?",
    r"Private-Lines: [\w+/=\s]*",
)
