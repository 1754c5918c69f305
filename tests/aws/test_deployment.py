"""What the emulator does not check by itself."""

import json
import subprocess

from conftest import PROGRAMS


def test_the_definition_is_valid_and_uses_nothing_that_the_emulator_ignores(aws):
    definition = aws.stepfunctions.describe_state_machine(stateMachineArn=aws.machine)["definition"]
    (aws.folder / "definition.json").write_text(definition)
    subprocess.run(["asl-validator", "--json-path", aws.folder / "definition.json"], check=True)
    for ignored in ("ItemBatcher", "JSONata", "MaxConcurrencyPath", "ToleratedFailurePercentagePath"):
        assert ignored not in definition
    assert json.loads(definition)["States"]["Shards"]["MaxConcurrency"] == 2


def test_roles_have_the_rights_that_they_need_and_no_wildcard(aws):
    def actions(role):
        policy = aws.iam.get_role_policy(RoleName=f"quadrat-test-{role}", PolicyName="work")["PolicyDocument"]
        assert all("*" not in statement["Resource"] for statement in policy["Statement"])
        return {action for statement in policy["Statement"] for action in statement["Action"]}

    needed = {
        "lambda:InvokeFunction",
        "states:StartExecution",
        "states:DescribeExecution",
        "s3:GetObject",
        "s3:PutObject",
    }
    assert needed <= actions("list")
    for role in ("geometry", "plan", "shard", "reduce"):
        assert "s3:ListBucket" in actions(role) and not any("*" in action for action in actions(role))


def test_the_bucket_is_private_and_expires(aws):
    assert all(aws.s3.get_public_access_block(Bucket=aws.bucket)["PublicAccessBlockConfiguration"].values())
    assert aws.s3.get_bucket_lifecycle_configuration(Bucket=aws.bucket)["Rules"][0]["Expiration"]["Days"] == 30


def test_bootstrap_needs_only_the_c_runtime():
    listing = subprocess.run(["ldd", PROGRAMS / "bootstrap"], check=True, capture_output=True, text=True).stdout
    libraries = {line.split(".so")[0].strip() for line in listing.splitlines() if "=>" in line}
    assert "libc" in libraries and libraries <= {"libc", "libm", "libgcc_s"}
