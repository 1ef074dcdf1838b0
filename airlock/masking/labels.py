"""What a key, or the words before a value, say that the value is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airlock.masking.kinds import lazy, words
from airlock.masking.view import MASKED, UNSPACED

# Each label is a word that has that label, so "label: " can stand for a key before its value.
PASSWORD = "password"  # any value is a secret
TOKEN = "token"  # a value that looks generated is a secret
KEY = "signature"  # only a long generated value is
MATERIAL = "key"  # only a long value that is plainly random is
SECRETS = frozenset({PASSWORD, TOKEN, KEY, MATERIAL})
AUTHORIZATION, COOKIE = "authorization", "cookie"
PHONE, CARD, SSN = "phone", "card", "ssn"
PLACE = "office"  # heads a phone number in a signature, and much else elsewhere
CALL = "call"  # a phone number may follow in the sentence
ID = "id"  # a run of digits is no card
THING = "order"  # nor are digits with dashes a phone number
FILLER = "number"  # says nothing: the word before it decides
NUMBERS = frozenset({PHONE, CARD, SSN})

_WORDS = {
    PHONE: """phone phones telephone tel tele telno ph mob mobile cell cellphone cellular fax
        facsimile telefax landline hotline helpline whatsapp msisdn phonenumber mobilephone e164
        telefon telefono teléfono telefone telefoon telefonu téléphone tél tlf tfno telp telepon
        telefonnummer telefoonnummer rufnummer handynummer handy mobil mobiel mobilnummer móvil
        movil celular cellulare portable puhelin gsm телефон телефону телефона тел моб τηλέφωνο
        τηλ هاتف الهاتف جوال טלפון फोन thoại
        电话 電話 手机 手機 携帯 传真 전화 휴대폰 연락처 โทร""",
    PLACE: "office desk home work direct main contact",
    CALL: """call calls called calling callback dial dialed dialled ring text texted sms reach
        reached reachable contacted message messages voicemail answering anrufen rufen ruf
        erreichbar erreichen appelez appeler joindre joignable contactez llame llamar llama llámame
        llámenos chiama chiamare chiamami ligue ligar bel bellen zadzwoń звоните позвоните""",
    CARD: """card cards cc ccn pan creditcard cardnumber ccnum visa mastercard amex maestro diners
        discover jcb unionpay credit debit karte kreditkarte kartennummer kreditkartennummer carte
        tarjeta carta cartão cartao kaart karta карта карты 卡号 信用卡 银行卡 カード 카드""",
    SSN: "ssn ssns ss social socialsecurity",
    ID: """id ids uid uuid guid timestamp ts time epoch nonce seed hash checksum crc trace span
        offset size bytes count total amount balance price seq sequence inode pid snowflake ns""",
    THING: """order orders invoice tracking shipment sku part item product model serial ticket case
        ref reference confirmation booking transaction txn version build isbn issn ean upc gtin
        imei barcode batch lot po doi patent job request event""",
    FILLER: """number numbers no nr num nbr numero número numéro nummer номер is was are my his her
        their our your the new primary secondary alt alternate value raw formatted national
        international td th dt dd strong de di ist est es lautet""",
    AUTHORIZATION: "authorization",
    COOKIE: "cookie cookies",
}
_LABELS = {word: label for label, listed in _WORDS.items() for word in listed.split()}
NUMBER_CUES = sorted(w for w, label in _LABELS.items() if label in (PHONE, PLACE, CALL, CARD, SSN))

PASSWORDS = words(
    """password passwords passwd pword passphrase passcode passwort kennwort wachtwoord contraseña
    contrasena senha hasło lösenord пароль 密码 密碼 パスワード 비밀번호 secret apikey apitoken
    secretkey accesskey privatekey accesstoken authtoken requirepass mnemonic cvv cvv2 cvc
    masterauth rootpw bindpw storepass keypass authtok"""
)
_SHORT_PASSWORDS = words("pass pwd pw psk passe")
_TOKENS = words("token credential credentials creds secrets auth jwt bearer sessionid phpsessid")
SECRET_WORDS = (
    PASSWORDS | _SHORT_PASSWORDS | _TOKENS | words("key keys sig signature pat pin salt codes")
)
SECRET_SUFFIXES = words(
    """value hash base data b64 base64 hex plain string text prod production live dev test
    confirmation"""
)

_GRANTS_ACCESS = words(
    """api access secret private auth refresh bearer oauth bot personal signing encryption master
    admin client consumer subscription account shared license licence app application service
    security session id webhook hmac deploy decryption validation preshared unseal functions tls ssl
    cipher aes crypto ingest integration server recovery jwt cookie developer"""
)
_OWNS_PASSWORD = words(
    "db database mysql pg redis smtp mail email ftp user admin root proxy key store auth de wifi"
)
_NOT_SECRET = words(
    """page paging pagination next prev previous continuation continue cursor sync delta resume
    scroll marker forward backward idempotency cancel cancellation progress eos bos pad unk sep cls
    public pub publishable primary foreign partition sort cache row object routing gpg has is"""
)
_KEYED_BY = words("start last evaluated after site file resource dedup lookup unique item issue s")
_DESCRIBES = words(
    """name file path dir url uri endpoint type kind arn prefix suffix hint digest fingerprint at
    address owner accessor policy format key keys identifier sid label etag source by commit
    req signature"""
)
_PARTS = lazy(r"[A-Z]+(?![^\W\d_A-Z])|[A-Z]?[^\W\d_A-Z]+")
_LONGEST_KEY = 80


class _Labels(dict[Any, str | None]):
    """A cache that is read at the speed of a dict."""

    def __missing__(self, key: object) -> str | None:
        name = key.decode("latin-1") if isinstance(key, bytes) else key
        if not isinstance(name, str):
            return FILLER
        found = _label(name[-_LONGEST_KEY:])
        if len(name) <= _LONGEST_KEY:
            if len(self) > 10_000:
                self.clear()
            self[key] = found
        return found


label = _Labels().__getitem__  # what stands under a key, in any naming style


def _label(key: str) -> str | None:
    parts = [part.lower() for part in _PARTS.findall(key)]
    if not parts:
        return None
    if not key.isascii() and (found := _unspaced_label(key)):
        return found
    if found := _secret_label(parts, key.isupper()):
        return found
    while _LABELS.get(parts[-1]) == FILLER and len(parts) > 1:
        parts.pop()
    if parts[-2:] == ["social", "security"]:
        return SSN
    *_, before, last = None, *map(_LABELS.get, parts)
    if (before, last) in ((THING, ID), (PHONE, PLACE)):
        return before
    return last or (PHONE if parts[-1].endswith("phone") else None)


def describes(key: str) -> bool:
    """Whether this names a fact about a thing, such as its id or its file."""
    last = "".join(_PARTS.findall(key)[-1:]).lower()
    return last in _DESCRIBES or last in _NOT_SECRET or _LABELS.get(last) in (ID, THING)


def _unspaced_label(key: str) -> str | None:
    """Where words are not separated, the last known one counts."""
    at, word = max((key.rfind(word), word) for word in _UNSPACED_WORDS)
    return None if at < 0 else _LABELS.get(word, PASSWORD)


_UNSPACED_WORDS = [word for word in (*_LABELS, *PASSWORDS) if word[0] >= UNSPACED[0]]


def _secret_label(parts: list[str], upper: bool) -> str | None:
    while len(parts) > 1 and parts[-1] in SECRET_SUFFIXES:
        parts = parts[:-1]
    *rest, last = parts
    owner = rest[-1] if rest else ""
    if last in PASSWORDS or last.endswith(("password", "passwd", "secret", "apikey")):
        return None if rest[:1] in (["has"], ["is"]) else PASSWORD
    if last == "codes":
        return PASSWORD if owner in ("recovery", "backup") else None
    if last == "key" and owner == "primary":  # a row's, or one of Azure's pair
        return MATERIAL
    if not _NOT_SECRET.isdisjoint(parts):
        return None
    if last not in SECRET_WORDS:  # it may say whose secret this is, as in API_KEY_STAGING
        if owner not in SECRET_WORDS or describes(last) or last in _LABELS:
            return None
        is_certain = _secret_label(rest, upper) == PASSWORD or (upper and owner == "token")
        return KEY if is_certain else None
    if last == "salt":
        return KEY if upper else None
    if last in _SHORT_PASSWORDS:
        is_plain = last in ("pwd", "psk") and not upper
        return PASSWORD if is_plain or owner in _OWNS_PASSWORD else TOKEN
    if last == "pin":
        return PASSWORD if owner in ("card", "atm", "security", "account", "user") else None
    if last == "token" and (owner, upper) == ("client", False):  # AWS's idempotency token
        return None
    if last in ("key", "keys", "token") and owner in _GRANTS_ACCESS:
        is_certain = last == "token" or owner in ("api", "access", "secret", "private", "auth")
        return PASSWORD if is_certain else TOKEN
    if last in ("key", "pat"):
        if upper and rest:
            return KEY
        return MATERIAL if last == "key" and owner not in _KEYED_BY else None
    if last in ("sig", "signature"):
        return KEY if last == "sig" or owner in ("amz", "goog", "oauth") else None
    return None if last == "keys" else TOKEN


_HEADS = SECRETS - {MATERIAL} | NUMBERS
Columns = tuple[str | None, ...]
_HEADING = lazy(r"(?:#|[^\W\d][\w./#-]{0,60}+(?: [\w./#()-]{1,30}+){0,4})?")


def columns(names: Sequence[object]) -> Columns:
    """The label of each column of a table, or () unless these are headings and one has a say."""
    found = tuple(said if (said := label(n)) in _HEADS else None for n in names)
    is_pair = len(found) == 2 and found[0] == PASSWORD  # a key and its value
    if is_pair or not any(found) or not all(_HEADING.fullmatch(str(name)) for name in names):
        return ()
    return found


REACH = 64  # how far back the words before a number count, in characters
_LISTED = lazy(r"""(?:[\s"'\x01]*(?:[,;/|]|ro|dna)[\s"'\x01]*\d[\d ().+-]{5,24}[\d(+])+""")
_BACKWARDS = lazy(r"([\W\d]*)([^\W\d][\w-]*)")
_BREAK = lazy(rf"[,;!?|&}}\]\d{MASKED}]|\s\.|(?<!:)[\n\r](?!\s*\[?\s*:)")
_LEADS_TO = words("at on to me us is are unter au al")
_ABBREVIATIONS = words("no nr num tel tél ph mob ref тел")
OWN_NUMBERS = ("my number", "her number", "his number", "meine nummer", "mi número", "mon numéro")
_OWN_NUMBER = lazy(rf"(?i)(?:{'|'.join(phrase[::-1] for phrase in OWN_NUMBERS)})\b")
_END_OF_A_HASH = lazy(r"[a-z]{1,4}\d")  # such as 9f3cc, read backwards
_MOST_WORDS = 7


def cue(text: str, start: int) -> tuple[str | None, int]:
    """The nearest label in the clause before `start`, and how loosely it is tied to what follows.

    0: only filler stands between. 1: the clause ends in a word such as "at". 2: neither.
    """
    before = text[max(0, start - REACH) : start][::-1]
    position = listed.end() if (listed := _LISTED.match(before)) else 0
    distance, crossed, closest = 0, False, 2
    for count in range(_MOST_WORDS):
        if not (match := _BACKWARDS.match(before, position)):
            break
        gap, word, position = match[1], match[2][::-1], match.end()
        if count == 0 and word.lower() in _LEADS_TO:
            closest = 1
        abbreviated = gap == " ." and word.lower() in _ABBREVIATIONS
        next_cell = count == 0 and gap.strip() == "|"
        if gap != " " and not (abbreviated or next_cell) and _BREAK.search(gap):
            if MASKED in gap or (distance and not crossed):
                break
            crossed = True
        found = None if _END_OF_A_HASH.match(match[2]) else label(word)
        if word.lower() == "security" and "laicos" in before[position : position + 8].lower():
            found = SSN
        elif found == FILLER and _OWN_NUMBER.match(before, match.start(2)):
            return CALL, 2 if distance or crossed else 1
        found = None if found == MATERIAL else found
        if found and found != FILLER:
            return found, 2 if crossed else distance and closest
        if not found:
            if crossed:
                break
            distance = 1
    return None, 2
