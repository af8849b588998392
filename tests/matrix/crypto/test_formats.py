"""The formats of keys and secrets, whatever is put into them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vodozemac import GroupSession, InboundGroupSession

from cornbot.core.errors import ConfigError
from cornbot.core.lru_cache import LruCache
from cornbot.db.encryption.olm_sessions import Peer
from cornbot.matrix.crypto import recovery_key, secret_storage
from cornbot.matrix.crypto.devices import parse_devices
from cornbot.matrix.crypto.encryption import needs_rotation
from cornbot.matrix.crypto.identity_and_backup_setup import USAGES, public_keys
from cornbot.matrix.crypto.key_backup import BackupKey
from cornbot.matrix.crypto.nio_olm_wrapper import OlmMachine
from cornbot.matrix.crypto.room_key_conversion import export_room_key, parse_room_key
from cornbot.matrix.crypto.signing import CrossSigningKey, new_seed, to_base64
from cornbot.matrix.crypto.types import MEGOLM, Device

KIM = "@kim:example.org"
keys = st.binary(min_size=32, max_size=32)
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(st.characters())
    | st.binary().map(to_base64),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@st.composite
def spoiled(draw, value):
    """`value`, with one part of it replaced."""
    if not isinstance(value, dict) or not value or draw(st.integers(0, 5)) == 5:
        return draw(anything)
    name = draw(st.sampled_from(sorted(value)))
    return {**value, name: draw(spoiled(value[name]))}


def a_room_key():
    session = InboundGroupSession(GroupSession().session_key)
    return export_room_key(session, "!room", KIM, "curve", "signing")


def a_listing():
    seeds = {usage: new_seed() for usage in USAGES}
    device = CrossSigningKey(seeds["self_signing"]).sign(
        OlmMachine(KIM, "PHONE", None).device_keys(), KIM
    )
    identity = {f"{name}s": {KIM: key} for name, key in public_keys(KIM, seeds).items()}
    return {"device_keys": {KIM: {"PHONE": device}}, **identity}


@given(keys, st.sampled_from([" ", "", "\n", "\u00a0", "\t"]))
def test_a_recovery_key_is_read_however_it_is_spaced(key, gap):
    text = recovery_key.to_text(key)
    assert text.startswith("Es")
    assert recovery_key.from_text("\ufeff" + text.replace(" ", gap) + "\r\n") == key


@given(st.text(st.characters(), min_size=1) | st.text("EsT1z0", min_size=48, max_size=48))
def test_anything_else_is_not_a_recovery_key(text):
    with pytest.raises(ConfigError, match="is not a recovery key"):
        recovery_key.from_text(text)


def test_a_mistyped_recovery_key_is_noticed_without_being_quoted():
    text = recovery_key.to_text(bytes(32))
    with pytest.raises(ConfigError, match="mistyped") as caught:
        recovery_key.from_text(text[:-1] + ("2" if text[-1] != "2" else "3"))
    assert text[:9] not in str(caught.value)


@given(keys, st.binary(), st.data())
def test_a_secret_opens_only_whole_and_under_its_own_name(key, secret, data):
    encrypted = secret_storage.encrypt(key, "name", secret)
    assert secret_storage.decrypt(key, "name", encrypted) == secret
    assert secret_storage.decrypt(key, "other", encrypted) is None
    field = data.draw(st.sampled_from(["ciphertext", "mac"]))
    changed = {**encrypted, field: data.draw(anything)}
    assert secret_storage.decrypt(key, "name", changed) in (None, secret)


@given(st.data())
def test_a_damaged_backup_entry_gives_its_key_or_none(data):
    backup, key = BackupKey(new_seed()), a_room_key()
    entry = backup.encrypt(key)
    assert backup.decrypt(*key[:2], entry) == key
    assert backup.decrypt(*key[:2], data.draw(spoiled(entry))) in (None, key)


def test_a_backup_entry_names_an_owner_only_if_the_secret_vouches_for_it():
    backup, key = BackupKey(new_seed()), a_room_key()
    forger = BackupKey(new_seed())
    forger._encryptor = backup._encryptor
    assert backup.decrypt(*key[:2], forger.encrypt(key)).owner == ""
    assert backup.decrypt("!elsewhere", key.session_id, backup.encrypt(key)).owner == ""
    assert backup.decrypt(key.room_id, "another session", backup.encrypt(key)) is None


def test_keys_of_low_order_are_refused():
    zero, backup, key = to_base64(bytes(32)), BackupKey(new_seed()), a_room_key()
    entry = {"session_data": backup.encrypt(key)["session_data"] | {"ephemeral": zero}}
    assert backup.decrypt(*key[:2], entry) is None
    device = Device(KIM, "PHONE", zero, zero, False)
    assert OlmMachine("@bot:example.org", "BOT", None).start_session(device, zero) is None


@given(st.data())
def test_a_changed_listing_never_gains_a_device(data):
    device_list = a_listing()
    (device,) = parse_devices(device_list, KIM)
    assert device.cross_signed
    for found in parse_devices(data.draw(spoiled(device_list)), KIM):
        assert (found.curve_key, found.signing_key) == (device.curve_key, device.signing_key)


def test_a_device_is_not_cross_signed_under_another_master_key():
    (device,) = parse_devices(a_listing() | {"master_keys": a_listing()["master_keys"]}, KIM)
    assert not device.cross_signed


def test_a_forwarded_key_counts_only_from_the_device_that_made_it():
    key = a_room_key()
    content = {"algorithm": MEGOLM, "room_id": "!room", "session_id": key.session_id}
    content |= {"session_key": key.exported, "sender_key": "curve"}
    payload = {"type": "m.forwarded_room_key", "content": content, "keys": {"ed25519": "signing"}}
    assert parse_room_key(payload, Peer(KIM, "curve")) == key
    assert parse_room_key(payload, Peer("@eve:example.org", "her own")) is None


@given(anything, anything)
def test_no_room_setting_makes_a_key_last_for_ever_or_not_at_all(messages, period):
    settings = {"rotation_period_msgs": messages, "rotation_period_ms": period}
    assert not needs_rotation(settings, 0, 0)
    assert needs_rotation(settings, 10_000, 0)
    assert needs_rotation(settings, 1, 7 * 24 * 3600)


@given(st.lists(st.integers(0, 9)))
def test_a_table_keeps_the_entries_that_were_used_last(used):
    table = LruCache(3)
    for key in used:
        if table.get(key) is None:
            table.put(key, key)
    assert [key for key, _ in table.items()][::-1] == list(dict.fromkeys(used[::-1]))[:3]
