"""Made-up values. Secrets are put together here so that no scanner takes them for real."""

import random
import re
import string

CARD = "4111111111111111"
PLACEHOLDER = re.compile(r"\[([A-Z][A-Z0-9_]*)_[0-9a-f]{8}\]")
_random = random.Random(7)


def made(size, alphabet=string.ascii_letters + string.digits):
    return "".join(_random.choices(alphabet, k=size))


def hexadecimal(size):
    return made(size, "0123456789abcdef")


def shape(text):
    """`text` with each placeholder as <KIND>."""
    return PLACEHOLDER.sub(r"<\1>", text)


def key_block(title):
    body = "\n".join(made(64) for _ in range(4))
    return f"-----BEGIN {title}-----\n{body}\n{made(22)}==\n-----END {title}-----"


TOKENS = {
    "aws": "AK" + "IA" + made(16, string.ascii_uppercase + "234567"),
    "github": "gh" + "p_" + made(36),
    "github fine-grained": "github" + "_pat_" + made(22) + "_" + made(59),
    "gitlab": "gl" + "pat-" + made(20),
    "slack": "xo" + "xb-" + "1234567890123-1234567890123-" + made(24),
    "slack app": "xa" + "pp-1-A0123456789-1234567890123-" + hexadecimal(64),
    "stripe": "sk" + "_live_" + made(24),
    "stripe webhook": "wh" + "sec_" + made(32),
    "openai": "sk" + "-" + made(48),
    "openai project": "sk" + "-proj-" + made(40) + "_-" + made(60),
    "anthropic": "sk" + "-ant-api03-" + made(93) + "AA",
    "google": "AI" + "za" + made(35),
    "google oauth": "ya" + "29." + made(90),
    "sendgrid": "S" + "G." + made(22) + "." + made(43),
    "twilio": "S" + "K" + hexadecimal(32),
    "mailgun": "key" + "-" + hexadecimal(32),
    "mailchimp": hexadecimal(32) + "-us" + "12",
    "npm": "np" + "m_" + made(36),
    "pypi": "py" + "pi-AgEIcHlwaS5vcmc" + made(70),
    "hugging face": "h" + "f_" + made(34, string.ascii_letters),
    "digitalocean": "do" + "p_v1_" + hexadecimal(64),
    "shopify": "shp" + "at_" + hexadecimal(32),
    "databricks": "da" + "pi" + hexadecimal(32),
    "vault": "hv" + "s." + made(90),
    "docker": "dckr" + "_pat_" + made(27),
    "groq": "gs" + "k_" + made(52),
    "atlassian": "ATA" + "TT3" + made(180) + "=" + hexadecimal(8),
    "telegram": "123456789" + ":AA" + made(33),
    "discord": "M" + made(23) + "." + made(6) + "." + made(27),
    "entra": "abc8" + "Q~" + made(34),
    "age": "AGE-SECRET" + "-KEY-1" + made(58, string.ascii_uppercase + string.digits),
    "jwt": "ey" + "J" + made(33) + ".ey" + "J" + made(50) + "." + made(43),
    "bcrypt": "$2" + "b$12$" + made(53),
    "rsa": key_block("RSA PRIVATE " + "KEY"),
    "openssh": key_block("OPENSSH PRIVATE " + "KEY"),
    "pgp": key_block("PGP PRIVATE " + "KEY BLOCK"),
}

# What is to be masked stands between « and ».
MARKED = {
    "EMAIL": [
        "Write to «ada@example.com».",
        "Ada <«ada.lovelace+notes@mail.example.co.uk»>, «o'brien@example.ie»",
        "«josé.núñez@correo.es» y «иван@почта.рф»",
        "请发邮件到«li.wei@example.cn»谢谢",
        "mailto:«ada@example.com»?subject=hi",
        "https://example.com/u?email=«ada%40example.com»&x=1",
        "https://example.com?to=«ada@example.com»",
        "to='«ada@example.com»'",
        "users://«ada.lovelace@gmail.com»/profile crm://«ada@example.com» x://«ada%40example.com»",
        "https://«ada@gmail.com»/ imaps://«ada@example.com»@mail.example.com:993",
        "\x1b[32m«ADA@EXAMPLE.COM»\x1b[0m",
    ],
    "PHONE": [
        "«+44 20 7946 0958», «+14155552671» or «+49 (0)30 901820»",
        "«+91 98765 43210» «+55 11 91234-5678» «+81 3-1234-5678»",
        "«(415) 555-2671» and «415-555-2671 ext. 12» and «1-800-555-0199»",
        "She left «020 7946 0958» and «06 12 34 56 78» and «(11) 91234-5678»",
        "«0044 20 7946 0958»",
        "Tel.: «030 901820»",
        "Téléphone : «0612345678»",
        "Телефон: «8 912 345-67-89»",
        "电话：«13812345678»",
        "call me on «98765 43210» tomorrow",
        "My phone number is «4155552671».",
        "mobile_number=«9876543210»&x=1",
        '"phones": ["«555 0134»", "«555 0178»"]',
        "«+33\u00a06\u00a012\u00a034\u00a056\u00a078»",
        "tel:«+1-415-555-2671»",
        "«555 0134» (mobile)",
        "Room B1 «(415) 555-2671», host 10.0.0.1 «415-555-2671»",
        "My number is «612 345 678»",
        "| Phone | «9876543210» |",
        "Erika: «0176 12345678»",
        "Ada («+14155552671») and Bob («+44 20 7946 0958»)",
        "Tel «030 1820 55»«+91 98765 43210»",
        'id,Mobile,zip\r\n1,«9876543210»,1234567\r\n2,"«555 0134»",\r\n3,,7654321',
    ],
    "CREDIT_CARD": [
        f"Paid with «{CARD}».",
        "«4111 1111 1111 1111» 12/27 and «5500-0000-0000-0004»",
        "«4111 1111 1111 1111» 123",
        "«4111 1111 1111 1111» «5500 0000 0000 0004»",
        "«3782 822463 10005» or «378282246310005»",
        f"a,«{CARD}»,b",
        "card no. «060426070011»",
        "卡号«6212345678901232»",
    ],
    "IBAN": [
        "«GB82WEST12345698765432»",
        "Pay «DE89 3704 0044 0532 0130 00» BIC COBADEFF",
        "«FR14 2004 1010 0505 0001 3M02 606», «nl91abna0417164300», «NO9386011117947»",
    ],
    "US_SSN": [
        "It is «536-22-1478».",
        "SSN: «536221478»",
        "social security number is «536 22 1478»",
        "| id | SSN |\n|---|---|\n| 536221479 | «536221478» |\n\n| 1 | 536221478 |",
        " id | ssn\n----+-----\n  1 | «536221478»\n(1 row)",
    ],
    "SECRET": [
        "DB_PASSWORD=«hunter2»\nDEBUG=true",
        'export API_KEY="«abc def»"',
        "POSTGRES_PASSWORD=«postgres»",
        f"aws_secret_access_key = «{made(20)}/{made(19)}»",
        f"AWS_SECRET_ACCESS_KEY=«/{made(20)}+{made(18)}»",
        f"DATADOG_KEY=«{hexadecimal(32)}»",
        "db:\n  password: «letmein»\n  port: 5432",
        "password: «correct horse battery»\n",
        "[db]\npassword = «letmein»\n",
        '{"password": "«correct horse»", "user": "ada"}',
        "{'client_secret': '«s3cr3t»'}",
        '{"name": "DB_PASSWORD", "value": "«letmein»"}',
        '{"api_keys": ["«one1one»", "«two2two»"]}',
        "postgres://ada:«p@ss:w0rd»@db.example.com:5432/shop",
        "redis://:«hunter2»@cache",
        "broker://ada:«hunter2»@mq.example.com",
        "Server=db;User Id=sa;Password=«Tr0ub4dor»;Encrypt=true",
        f"AccountName=a;AccountKey=«{made(86)}==»;EndpointSuffix=x",
        f"Authorization: Bearer «{made(30)}»",
        "Authorization: Basic «YWRhOmh1bnRlcjI=»",
        f'curl -H "X-Api-Key: «{hexadecimal(32)}»" https://example.com',
        "curl -s -u ada:«hunter2» https://example.com",
        "mysql -u root -p«hunter2» shop",
        "run --password «hunter2» --verbose",
        f"Set-Cookie: «sid={made(24)}»; Path=/",
        f"https://example.com/?access_token=«{made(24)}»&page=2",
        f"https://hooks.slack.com/services/«T0{made(8)}/B0{made(8)}/{made(24)}»",
        "<password>«letmein»</password>",
        "My password is «Tr0ub4dor&3».",
        "CREATE USER ada IDENTIFIED BY '«letmein»';",
        "Passwort: «geheim123»",
        "password: «mypassword»\nsecret: «john.smith»\n",
        "password: |\n  «abc123»\n",
        "mongodb://ada:«a/b+c»@db/shop",
        "requirepass «hunter2»",
        "sshpass -p «hunter2» ssh host; redis-cli -h cache -a '«hunter2»' ping",
        'db.setPassword("«hunter2»"); get(url, auth=("ada", "«hunter2»"))',
        "mysql -p«hunter2» -pretty",
        '\ufeffuser;note;password\nada;"a;\n""b""";«letmein»\nbob;;"«open sesame»"\nDone\na;b;c',
        "user\tapi_key\nada\t«abc»\nbob\tNULL",
        "INSERT INTO t (a, `password`, b)\nVALUES (now(), '«it''s»', 1),\n('x', NULL, 'y');",
        "COPY t (id, password) FROM stdin;\n1\t«letmein»\n2\t\\N\n\\.\n",
    ],
}
TEXTS = [(kind, text) for kind, texts in MARKED.items() for text in texts]

HARMLESS = [
    "1735689600123",
    "1735689600",
    "ORD-2027-000123",
    "10.15.7",
    "550e8400-e29b-41d4-a716-446655440000",
    "9fceb02d0ae598e95dc970b74767f19372d61af8",
    "2027-01-04 20:40:54.123456 +0100",
    "04.01.2027 10:15 and 01-02-2027 10:15",
    "call took 1234567 ns at 2027-01-04",
    "pi is 3.141592653589793, not 0.4111111111111111",
    f"order_id={CARD}",
    "4111111111111112",
    "ISBN 978-3-16-148410-0, part no. 415-555-2671",
    "+37.774929 -122.419416",
    "01 02 03 04 05 06 07 08",
    "100 200 3000 400 500",
    "$1 234 567.89",
    "def sign(private_key: ed25519.Ed25519PrivateKey, password: SSHKeyTypes) -> None:",
    "the call for 2025-2026 reached 1 234 567 people",
    "mysql --port 3306 --protocol tcp",
    "git@github.com:org/repo.git icon@2x.png pkg@1.2.3 getty@tty1.service",
    "ssh://deploy@example.com/repo postgresql+psycopg://app@db.example.com:5432/shop",
    "@pytest.mark.slow\n+@app.route",
    "GB82WEST12345698765433",
    '{"next_page_token": "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA", "max_tokens": 4096}',
    '{"phone": null, "created": 1735689600}',
    '{"password": {"type": "string"}, "token": "the", "key": "a1b2c3d4e5"}',
    "def login(password: str, token=None):\n    self.password = password",
    'password = input("Password: ") or get("x")',
    "connect(password=secret_value, api_key=os.environ['KEY'])",
    "password: ${DB_PASSWORD}\napi_key: <your key>\nsecret: ********",
    "Password: must be at least 8 characters",
    "PWD=/home/ada\nTOKEN_URL=https://example.com/token",
    "postgres://user:${PASSWORD}@db/shop https://example.com:8080/@ada",
    "sk-learn-compatible-estimators-for-all re_compile_with_all_the_default_flags",
    "Bearer authentication is described below",
    key_block("CERTIFICATE"),
    "+49.882513 or +49.401.923, parcel 9400 4111 1111 1111 1111 73",
    "redis://[:password]@host sk_ASN1_UTF8STRING_new_reserve(SRP_user_pwd *user_pwd, int n)",
    "struct FlattenPass : PassInfoMixin<FlattenPass>; OID_AUTH = ExtendedKeyUsageOID.SERVER_AUTH",
    "user,method\nann,sso\nbob,password\ncy,kerberos",
    "['PKPaymentToken', 'PKPushCredentials'], HTTPDigestAuth = _HTTPDigestAuth",
    '_HEX_PAT = "[0-9A-Fa-f]{1,4}"; my $pwd = $ftp->pwd; user.set_password(raw)',
    "9f3cc 060426070011 is no card",
    "Enter name, password\nand then, click",
    "f(\n    user,password\n    host,port\n)",
    "INSERT INTO t (name, password) VALUES (?, :password), (%s, $2)",
]


def unmarked(text):
    return text.replace("«", "").replace("»", "")
