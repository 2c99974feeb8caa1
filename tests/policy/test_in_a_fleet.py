RULE = "[[rules]]\nname = 'mine'\ntool = ['write', 'wirte']\nwhen = 'context.amount > 500'\nreason = 'too much'\n"


def test_rules_block_and_reload_and_a_bad_file_changes_nothing(fleet):
    def send(amount):
        return fleet.send("write", context={"amount": amount})

    path = fleet.folder / "policy.toml"
    path.write_text(RULE + "action = 'block'")
    worker = fleet.start_worker(policy=path)
    worker.wait_log("a rule of the policy looks wrong")
    small, large = send(500), send(501)
    assert fleet.reply(small)["ok"]
    assert (fleet.reply(large)["error"], fleet.reply(large)["detail"]) == ("not_permitted", "too much")
    entry = fleet.audit(large)[0]
    assert (entry["authorization"], entry["policy_reason"]) == ("blocked", "too much")

    fleet.expect_error("the policy file cannot be used")
    path.write_text(RULE + "action = 'alow'")
    worker.wait_metric("toolfleet_policy_valid", 0)
    assert fleet.reply(send(501))["error"] == "not_permitted"
    assert len(fleet.journal.effects()) == 1

    path.write_text(RULE + "action = 'ask_admin'")
    worker.wait_metric("toolfleet_policy_valid", 1)
    parked = send(501)
    fleet.expect_unanswered(parked.id)
    waiting = fleet.reply(parked, final=False)
    assert waiting["error"] == "pending_approval" and "an admin's" in waiting["detail"]
    assert fleet.cli("calls", "cancel", parked.id, "--tenant", "acme").returncode == 0
    assert fleet.reply(parked)["error"] == "cancelled"
    assert len(fleet.journal.effects()) == 1


def test_the_function_has_the_last_word_and_its_crash_blocks_one_call(fleet):
    fleet.expect_error("the policy function failed")
    fleet.start_worker(policy_function="tests.policy.governed_app:decide")
    assert fleet.reply(fleet.send("write", user_id="crash"))["detail"] == "the policy could not be checked"
    assert fleet.reply(fleet.send("write", user_id="bob"))["detail"] == "not bob"
    assert fleet.reply(fleet.send("write"))["ok"]
    assert len(fleet.journal.effects()) == 1
