"""kafka-acls.sh, and what clients make of a denial. Every client is User:ANONYMOUS."""

SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


def test_an_acl_is_added_listed_enforced_and_removed(java, kcat, topic):
    java.create_topic(topic)
    rule = ["--allow-principal", "User:ANONYMOUS", "--operation", "Read", "--topic", topic[:-1]]
    rule += ["--resource-pattern-type", "prefixed"]
    java.run("acls", "--add", *rule)

    listed = java.run("acls", "--list", "--topic", topic, "--resource-pattern-type", "match").stdout
    assert f"name={topic[:-1]}, patternType=PREFIXED" in listed
    assert "(principal=User:ANONYMOUS, host=*, operation=READ, permissionType=ALLOW)" in listed
    assert "Topic authorization failed" in kcat.produce(topic, ["refused"], status=1).stderr

    java.run("acls", "--remove", "--force", *rule)
    assert "principal=" not in java.run("acls", "--list").stdout
    kcat.produce(topic, ["taken"])
    assert kcat.values(topic) == ["taken"]
