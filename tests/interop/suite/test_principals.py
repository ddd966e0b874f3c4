"""A certificate's principal is its subject as Java's X500Principal.getName() writes it."""

import pytest

from harness.process import run, until
from harness.programs import java_program

pytestmark = pytest.mark.slow

SUBJECTS = {
    "usual": "/C=DE/ST=Berlin/L=Berlin/O=Example/OU=Billing/CN=app",
    "comma": "/O=Example, Inc./CN=Doe, Jane",
    "plus": r"/CN=a\+b",
    "equals": "/CN=a=b",
    "hash": "/O=#first/CN=not#first",
    "quotes": r'/CN="a" <b>; c\\d',
    "blanks": "/O=  two  each  /CN= one ",
    "non-ascii": "/O=Bücher/OU=東京/CN=Zoë 🎵",
    "email": "/CN=app/emailAddress=app@example.com",
    "domain": "/DC=com/DC=example/UID=app",
    "no-keyword": "/street=1 Main St/serialNumber=42/title=Dr/SN=Doe/GN=Jane",
    "many-valued": "/O=Example/OU=Billing+CN=application+UID=7",
}


@pytest.fixture(scope="module")
def identities(secured):
    """Each may use the topic of its own name."""
    issued = {name: secured.authority.issue(subject) for name, subject in SUBJECTS.items()}
    pairs = [word for name, identity in issued.items() for word in (name, identity.certificate)]
    run([*java_program("AllowSubjects.java"), secured.address, *pairs])
    return issued


@pytest.mark.parametrize("name", SUBJECTS)
def test_an_acl_for_the_name_that_java_gives_applies(name, identities, secured, kcat):
    kcat.produce(name, ["for one subject"])
    holder = secured.mutual_tls(identities[name]).kcat()
    assert until(holder.topics, patience_s=5) == {name: 1}
    assert holder.values(name) == ["for one subject"]
