"""End-to-end encryption for the bot's one Matrix device.

Matrix uses two protocols. Megolm encrypts room events: each sender makes a room key (a "session")
and gives it to the devices of the room's members. Olm is the channel between two devices over which
those keys travel, as to-device events.

The rest of cornbot uses `Crypto`, in service.py. The other modules are:

    Room events     encryption, decryption, room_key_conversion, request_missing_keys, key_backup
    Other devices   devices, olm_transport, decline_verification
    This device     account, nio_olm_wrapper, one_time_keys, device_setup
    The account     identity_and_backup_setup, identity_reset, secret_storage, recovery_key,
                    diagnosis
    Shared          types, signing, keyed_locks

Keys are kept in a database of their own: see `cornbot.db.encryption.keystore`.
"""

from cornbot.matrix.crypto.service import Crypto
from cornbot.matrix.crypto.types import KeyRecipients, Undecryptable

__all__ = ["Crypto", "KeyRecipients", "Undecryptable"]
