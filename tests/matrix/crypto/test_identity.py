"""The identity, the secret storage and the backup over the life of an account."""

import asyncio
import shutil
import stat

import pytest

from cornbot.core.errors import ConfigError, LoginError, MatrixError
from cornbot.matrix import login
from cornbot.matrix.crypto import recovery_key
from cornbot.matrix.crypto.devices import cross_signing_key, parse_devices
from cornbot.matrix.crypto.diagnosis import diagnose
from cornbot.matrix.crypto.identity_reset import reset_identity
from cornbot.matrix.crypto.key_backup import current_version
from cornbot.matrix.crypto.secret_storage import SecretStorage, account_data, set_account_data
from tests.support.device import another_login
from tests.support.waiting import eventually

SOME_KEY = recovery_key.to_text(bytes(range(32)))
NO_ROUTE = {"message": "no route"}


async def master_of(device):
    return cross_signing_key(await device.listed(), device.user_id, "master")


async def as_listed(device):
    devices = parse_devices(await device.listed(), device.user_id)
    return next((listed for listed in devices if listed.device_id == device.device_id), None)


async def faults(device):
    return await diagnose(device.client, device.settings, device.folder)


async def reset(device, show_link=pytest.fail):
    await device.stop()
    client = await login.connect(device.settings, device.folder, device.clock)
    try:
        await reset_identity(client, device.settings, device.folder, show_link)
    finally:
        await client.close()


async def test_a_first_start_signs_the_device_and_a_later_one_waits_for_nothing(
    caplog, proxy, new_device
):
    caplog.set_level("DEBUG", "cornbot")
    ann = await new_device()
    assert (await as_listed(ann)).cross_signed
    assert await faults(ann) == []
    assert str(ann.folder / "recovery-key.txt") in caplog.text
    for secret in (ann.recovery_key, ann.account.password, ann.client.token):
        assert secret not in caplog.text
    for path in ann.folder.rglob("*"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path

    master = await master_of(ann)
    stall = proxy.inject("keys|account_data", stall=True, times=None)
    await ann.start()
    stall.lift()
    assert await master_of(ann) == master


@pytest.mark.parametrize(
    "step",
    [
        "keys/upload",
        "PUT .*default_key",
        "PUT .*self_signing",
        "device_signing/upload",
        "signatures/upload",
        "PUT .*megolm_backup",
        "POST .*room_keys/version",
    ],
)
async def test_a_first_start_may_be_cut_at_any_step(proxy, new_device, step):
    ann = await new_device(start=False)
    fault = proxy.inject(step, lose_response=True)
    starting = asyncio.create_task(ann.start())
    await eventually(lambda: fault.hits and proxy.seen(step)[0].ended_at)
    starting.cancel()
    await asyncio.wait([starting])
    await ann.start()
    event = await ann.say(await ann.room(), "kept")
    await ann.stop()

    heir = await new_device(ann.account, recovery_key=ann.recovery_key)
    assert (await as_listed(heir)).cross_signed
    assert await heir.read(event) == "kept"


async def test_the_recovery_key_brings_back_identity_and_history(ann, ben, new_device):
    room = await ann.room(ben)
    heard, said = await ben.say(room, "heard"), await ann.say(room, "said")
    await ann.read(heard)
    master = await master_of(ann)
    await ann.stop()
    ben.client.renew = None
    await ben.client.request("POST", "logout")

    keyless = await new_device(ann.account)
    assert await master_of(keyless) == master
    assert not (await as_listed(keyless)).cross_signed
    assert any("matrix.recovery_key" in fault for fault in await faults(keyless))
    await keyless.refusal(heard)

    with pytest.raises(ConfigError, match="does not open the secret storage"):
        await new_device(ann.account, recovery_key=SOME_KEY)

    heir = await new_device(ann.account, recovery_key=ann.recovery_key)
    assert await master_of(heir) == master
    assert (await as_listed(heir)).cross_signed
    assert await faults(heir) == []
    await heir.refusal({**heard, "sender": "@eve:localhost"})
    assert [await heir.read(heard), await heir.read(said)] == ["heard", "said"]


async def test_a_proxy_without_its_homeserver_is_waited_for_and_not_believed(proxy, ann):
    away = proxy.inject("whoami", status=404, body=NO_ROUTE, times=2)
    await ann.start()
    assert away.hits == 2
    proxy.inject("account_data|room_keys", status=404, body=NO_ROUTE, times=None)
    for question in (SecretStorage.default_key_id, current_version):
        with pytest.raises(MatrixError):
            await question(ann.client)


@pytest.mark.parametrize("status", [502, 404])
async def test_a_backup_that_is_out_of_reach_is_not_taken_for_empty(proxy, ann, new_device, status):
    event = await ann.say(await ann.room(), "kept")
    await ann.stop()
    heir = await new_device(ann.account, recovery_key=ann.recovery_key)
    proxy.inject("GET .*room_keys/keys", status=status, body=NO_ROUTE)
    assert (await heir.refusal(event)).outage.status == status
    await eventually(heir.crypto.keys_arrived.is_set)
    assert (await heir.crypto.decrypt(event["room_id"], event))["content"]["body"] == "kept"


async def test_a_configured_key_is_used_for_a_new_identity(new_device):
    ann = await new_device(recovery_key=SOME_KEY)
    assert not (ann.folder / "recovery-key.txt").exists()
    assert (await as_listed(await new_device(ann.account, recovery_key=SOME_KEY))).cross_signed


async def test_secret_storage_that_was_wiped_is_filled_again(ann, new_device):
    event = await ann.say(await ann.room(), "kept")
    await set_account_data(ann.client, "m.secret_storage.default_key", {})
    await ann.start()

    async def is_filled():
        key_id = await SecretStorage.default_key_id(ann.client)
        return key_id in (await account_data(ann.client, "m.megolm_backup.v1"))["encrypted"]

    await eventually(is_filled)
    heir = await new_device(ann.account, recovery_key=ann.recovery_key)
    assert (await as_listed(heir)).cross_signed
    assert await heir.read(event) == "kept"


async def test_a_backup_that_someone_else_made_gets_no_keys(proxy, ann):
    auth = {"public_key": "A" * 43}
    body = {"algorithm": "m.megolm_backup.v1.curve25519-aes-sha2", "auth_data": auth}
    await ann.client.request("POST", "room_keys", "version", body=body)
    await ann.say(await ann.room(), "private")
    await eventually(lambda: not ann.crypto._account.facts["backup"])
    assert "cannot open the key backup" in "".join(await faults(ann))
    assert (await ann.client.request("GET", "room_keys", "version"))["count"] == 0


async def test_a_deleted_backup_is_made_anew_with_every_key(ann):
    room = await ann.room()
    await ann.say(room, "old")
    await ann.start()
    await ann.client.request("DELETE", "room_keys", "version", "1")
    await ann.say(room, "new")

    async def is_whole():
        return await faults(ann) == [] and (
            (await ann.client.request("GET", "room_keys", "version"))["count"] == 2
        )

    await eventually(is_whole)


async def test_a_device_that_was_signed_out_comes_back_with_its_keys(ann, ben):
    room = await ann.room(ben)
    before = await as_listed(ann)
    await ann.client.request("POST", "logout")

    async def is_back():
        return await as_listed(ann) == before

    await eventually(is_back)
    await ben.sync()
    assert await ann.read(await ben.say(room, "welcome back")) == "welcome back"


async def test_a_token_keeps_its_device_keys_when_the_folder_is_lost(ben, new_device, register):
    account = await register("token")
    ann = await new_device(account, password=None, access_token=account.access_token)
    before, key = await as_listed(ann), ann.recovery_key
    await ann.stop()
    shutil.rmtree(ann.folder)

    await ann.start(recovery_key=key)
    assert await as_listed(ann) == before
    room = await ann.room(ben)
    event = await ben.say(room, "on a key that the new store knows")
    await ann.sync()
    await ann.crypto.decrypt(room, event)


async def test_a_token_still_starts_when_folder_and_key_are_lost(caplog, new_device, register):
    account = await register("token")
    ann = await new_device(account, password=None, access_token=account.access_token)
    await ann.stop()
    shutil.rmtree(ann.folder)
    await ann.start()
    assert f"The keys of device {account.device_id} are lost" in caplog.text


async def test_the_token_of_another_client_is_refused(alice, new_device):
    await alice.enable_encryption()
    with pytest.raises(ConfigError, match="keys of another client"):
        await new_device(alice.account, password=None, access_token=alice.account.access_token)


async def test_the_store_of_another_device_is_refused_until_that_one_is_gone(
    synapse, ann, ben, new_device
):
    event = await ann.say(await ann.room(), "from the old device")
    old, other = ann.device_id, await another_login(synapse.url, ann.account)
    with pytest.raises(ConfigError, match=f"belongs to device {old}.*sign {old} out"):
        await ann.start(access_token=other.access_token)
    await ann.start(access_token=None)
    assert ann.device_id == old

    await ann.stop()
    await synapse.admin("DELETE", f"v2/users/{ann.user_id}/devices/{old}")
    await ann.start(access_token=other.access_token)
    assert ann.device_id == other.device_id
    assert (await as_listed(ann)).cross_signed
    assert await ann.read(event) == "from the old device"

    await ann.stop()
    await ben.stop()
    shutil.copyfile(ann.folder / "crypto/cornbot.db", ben.folder / "crypto/cornbot.db")
    with pytest.raises(ConfigError, match=f"belongs to {ann.user_id}.*storage.dir"):
        await ben.start()


async def test_a_reset_replaces_the_identity_and_keeps_the_history(ann, new_device):
    event = await ann.say(await ann.room(), "before the reset")
    master, old_key = await master_of(ann), ann.recovery_key
    await ann.stop()
    heir = await new_device(ann.account, recovery_key=old_key)

    heir.config["password"] = "wrong"
    with pytest.raises(LoginError, match="The identity is unchanged"):
        await reset(heir)
    await heir.start(password=ann.account.password)
    assert await master_of(heir) == master
    assert await faults(heir) == []

    await reset(heir)
    await heir.start()
    assert await master_of(heir) != master
    assert (await as_listed(heir)).cross_signed
    assert "The right one is in" in "".join(await faults(heir))
    next_heir = await new_device(ann.account, recovery_key=heir.recovery_key)
    assert await next_heir.read(event) == "before the reset"


async def test_a_reset_waits_for_approval_in_a_browser(caplog, proxy, new_device):
    # The answer of a server that leaves this to Matrix Authentication Service.
    stage = "org.matrix.cross_signing_reset"
    link = f"https://account.example.org/?action={stage}"
    challenge = {"session": "1", "flows": [{"stages": [stage]}], "params": {stage: {"url": link}}}
    unapproved = proxy.inject("device_signing/upload", status=401, body=challenge, times=None)
    ann = await new_device()
    assert "cornbot reset-identity" in caplog.text

    shown = []
    resetting = asyncio.create_task(reset(ann, shown.append))
    await eventually(lambda: proxy.seen(lambda r: b'"auth"' in r.body and r.status))
    assert shown == [link]
    assert not resetting.done()
    unapproved.lift()
    await resetting
    assert (await as_listed(await ann.start())).cross_signed
