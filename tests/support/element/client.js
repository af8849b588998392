// A headless Matrix client on Element's engine. Each line in is a command, each line out its result.
import { createInterface } from "node:readline";
import { ClientEvent, MatrixEvent, createClient } from "matrix-js-sdk";
import {
  OnlySignedDevicesIsolationMode,
  decodeRecoveryKey,
} from "matrix-js-sdk/lib/crypto-api/index.js";

const nothing = () => {};
Object.assign(console, { log: nothing, info: nothing, debug: nothing, trace: nothing });
const logger = { ...console, getChild: () => logger };

let client, crypto, storageKey;
let verification;
const decrypted = new Map();

function once(event, matches = () => true) {
  return new Promise((resolve) => client.on(event, (value) => matches(value) && resolve()));
}

async function clear(raw) {
  if (raw.type !== "m.room.encrypted") return raw;
  if (!decrypted.has(raw.event_id)) {
    const event = new MatrixEvent(structuredClone(raw));
    await client.decryptEventIfNeeded(event);
    if (event.isDecryptionFailure()) return { ...raw, failure: event.decryptionFailureReason };
    const { shieldColour } = await crypto.getEncryptionInfoForEvent(event);
    const content = { ...event.getOriginalContent() };
    if (event.getRelation()) content["m.relates_to"] = event.getRelation();
    decrypted.set(raw.event_id, { ...raw, type: event.getType(), content, wire: raw, shieldColour });
  }
  return decrypted.get(raw.event_id);
}

const commands = {
  async start({ baseUrl, userId, deviceId, accessToken, signedOnly }) {
    const cryptoCallbacks = {
      getSecretStorageKey: async () => [await client.secretStorage.getDefaultKeyId(), storageKey],
    };
    client = createClient({ baseUrl, userId, deviceId, accessToken, cryptoCallbacks, logger });
    await client.initRustCrypto({ useIndexedDB: false });
    crypto = client.getCrypto();
    if (signedOnly) crypto.setDeviceIsolationMode(new OnlySignedDevicesIsolationMode());
    const synced = once(ClientEvent.Sync, (state) => state === "SYNCING");
    // Without threadSupport, whose view of a thread races with the echo of a sent event.
    // Messages still get their thread relation.
    await client.startClient();
    await synced;
  },

  async setUpIdentity() {
    const key = await crypto.createRecoveryKeyFromPassphrase();
    storageKey = key.privateKey;
    await crypto.bootstrapCrossSigning({ authUploadDeviceSigningKeys: (upload) => upload(null) });
    await crypto.bootstrapSecretStorage({
      createSecretStorageKey: async () => key,
      setupNewKeyBackup: true,
    });
    return key.encodedPrivateKey;
  },

  async recover({ recoveryKey }) {
    storageKey = decodeRecoveryKey(recoveryKey);
    const [, description] = await client.secretStorage.getKey();
    const keyFits = await client.secretStorage.checkKey(storageKey, description);
    await crypto.userHasCrossSigningKeys(client.getUserId(), true);
    await crypto.bootstrapCrossSigning({});
    await crypto.loadSessionBackupPrivateKeyFromSecretStorage();
    const { trustInfo } = await crypto.checkKeyBackupAndEnable();
    const { imported, total } = await crypto.restoreKeyBackup();
    const { privateKeysCachedLocally } = await crypto.getCrossSigningStatus();
    return { keyFits, ...trustInfo, imported, total, ...privateKeysCachedLocally };
  },

  async keysToBackUp() {
    const { total, backedUp } = await crypto.olmMachine.roomKeyCounts();
    return total - backedUp;
  },

  async devices({ userId }) {
    const devices = (await crypto.getUserDeviceInfo([userId], true)).get(userId) ?? new Map();
    const signed = {};
    for (const id of devices.keys()) {
      signed[id] = (await crypto.getDeviceVerificationStatus(userId, id))?.signedByOwner ?? false;
    }
    return signed;
  },

  async identityChanged({ userId }) {
    return (await crypto.getUserVerificationStatus(userId)).needsUserApproval;
  },

  acceptIdentity: ({ userId }) => crypto.pinCurrentUserIdentity(userId),

  async join({ roomId }) {
    await client.joinRoom(roomId, { acceptSharedHistory: true });
  },

  async invite({ roomId, userId }) {
    await client.invite(roomId, userId, { shareEncryptedHistory: true });
  },

  membership: async ({ roomId }) => client.getRoom(roomId)?.getMyMembership(),

  async requestVerification({ userId, roomId, deviceId }) {
    await crypto.userHasCrossSigningKeys(userId, true);
    verification = await (roomId
      ? crypto.requestVerificationDM(userId, roomId)
      : crypto.requestDeviceVerification(userId, deviceId));
    return verification.transactionId;
  },

  verificationCancelledBy: async () => verification.cancellingUserId,

  async members({ roomId }) {
    if (!(await crypto.isEncryptionEnabledInRoom(roomId))) return [];
    return client.getRoom(roomId)?.getJoinedMembers().map((member) => member.userId) ?? [];
  },

  async say({ roomId, root, content }) {
    return (await client.sendMessage(roomId, root, content)).event_id;
  },

  decrypt: ({ events }) => Promise.all(events.map(clear)),

  discardSession: ({ roomId }) => crypto.forceDiscardSession(roomId),

  async events({ roomId }) {
    const { chunk } = await client.createMessagesRequest(roomId, null, 1000, "b");
    return Promise.all(chunk.reverse().map(clear));
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { command, ...parameters } = JSON.parse(line);
  const answer = await commands[command](parameters).then(
    (result) => ({ result: result ?? null }),
    (error) => ({ error: String(error.stack ?? error) }),
  );
  process.stdout.write(JSON.stringify(answer) + "\n");
}
process.exit(0);
