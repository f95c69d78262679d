import pytest

from trimtab.notes.sensitive import mask

# Put together here, so that no scanner takes this file for a leak.
RANDOM = "a1B2c3D4" * 5
PEM = "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIEow\nIBAAKC\n"


@pytest.mark.parametrize(
    ("template", "secret", "name"),
    [
        ("use {} for now", f"sk-proj-{RANDOM}", "key"),
        ("密钥{}。", f"ghp_{RANDOM}", "key"),
        ("id={}", "AKIA" + "ABCD1234" * 2, "key"),
        ("got {}.", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}", "token"),
        ("Authorization: Bearer {}", RANDOM, "token"),
        ("AWS_SECRET_ACCESS_KEY={} next", f"{RANDOM}/+x", "token"),
        ("The API key for billing is {}.", RANDOM, "token"),
        ("GET /x?access_token={}", RANDOM, "token"),
        ("a\n{}\nb", PEM + "-----END RSA PRIVATE KEY-----", "private key"),
        ("cut short: {}", PEM, "private key"),
        ("postgres://app:{}@db/main", "p@ss", "password"),
        ('{{"password": {}, "n": 1}}', '"two words"', "password"),
        ("DB_PASSWORD={}", "swordfish", "password"),
        ("**Password:** {}", "swordfish", "password"),
        ("The password for the staging database is {}, sadly.", "hunter2", "password"),
        ("My password is {}.", "swordfish", "password"),
        ("mysql --password {} -h db", "hunter2", "password"),
        ("client_secret: {}", "'swordfish'", "token"),
        ("DB_PASS={}", "swordfish", "password"),
        ("smtp_pass {};", "hunter2", "password"),
        ("password: {}", "/k3y(9x", "password"),
        ("proxy_pass http://app:{}@backend:8080;", "hunter2", "password"),
        ("пароль: {}", "секрет123", "password"),
        ("密码是{}，别忘了", "abc12345", "password"),
        ("card {} expires", "4111 1111 1111 1111", "card number"),
        ("card {}.", "378282246310005", "card number"),
        ("write to <{}>.", "ann.lee+x@mail.example.co.uk", "e-mail address"),
        ("ring {}.", "+44 20 7946 0958", "phone number"),
        ("ring {}", "(415) 555-0132", "phone number"),
        ("ring {}", "+1-415-555-0132", "phone number"),
        ("звоните {}", "+7 (495) 123-45-67", "phone number"),
        ("手机号{}", "13812345678", "phone number"),
    ],
)
def test_a_secret_is_masked_and_the_rest_kept(template, secret, name):
    masked = template.format(f"[masked {name}]")
    assert mask(template.format(secret)) == (masked, [name])
    assert mask(masked) == (masked, [])


@pytest.mark.parametrize(
    "text",
    [
        "The password is stored in the vault, and the password policy is strict.",
        "A password is required.",
        "password: ${DB_PASSWORD} or PWD=/srv/app",
        "max_tokens: 6000, token: 12345678, and the token is short-lived.",
        "The primary key is customer_id; bearer tokens expire.",
        "Commit 3f786850e387550fdab836ed7e6dc881de23001b of 2026-03-04 12:30:45 +0100, version 10.2.3.4000.",
        "Order 4111111111111112 at 1735689600000 has 1,234,567 rows and 0.4111111111111111 precision.",
        "Host 192.168.100.200:5432, id 123e4567-e89b-12d3-a456-426614174000, call on 2026-03-04.",
        "git@example.com:team/repo.git, icon@2x.png, react@18.2.0, https://example.com:8080/a@b",
        "proxy_pass http://localhost:11434; fastcgi_pass 127.0.0.1:9000; uwsgi_pass unix:/tmp/app1.sock;",
        "grpc_pass backend2:50051; memcached_pass cache1; proxy_pass: $upstream1; first_pass = 1",
        "auth_pass https://sso.example.com:8443, token: https://example.com/oauth2/token",
        "private_key: /etc/ssl/site2.pem, password: ~/.pgpass, secret = certs/tls2.key",
        "deploy ALL=(ALL) NOPASSWD: ALL, and /etc/passwd: root",
        'password = getpass(), token = response.json()["token"], api_key=settings.OPENAI_KEY',
        "export API_KEY=your_api_key PASSWORD=%DB_PASSWORD%",
        "api_key='ollama', apiKey: 'not-needed', secret: 'BILLING_API_KEY', API_KEY= WIRE_API=responses",
        "Use sk-learn-compatible-estimators in task-1234567890123456789.",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == (text, [])


def test_allowing_contacts_allows_no_secret():
    text = "ann@example.com, +1 415 555 0132, password: "
    assert mask(text + "x1", allow_contacts=True) == (text + "[masked password]", ["password"])
