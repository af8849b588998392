"""Everything that speaks Matrix. Raw events and HTTP requests go no further than this package.

An event comes in through these calls:

    sync.SyncLoop._sync_once     requests /sync
    sync_batch.deliveries_of     lists each room's events, and marks them as new or as history
    inbox.Inbox.store            stores them with the sync token, and drops repeats
    inbox.Inbox.process          decrypts them, and parses them with `events.parse`
    chat.router.Router.route     decides what to do with each

A room whose events /sync left out takes a detour before the inbox, through `gap_catch_up`
and `gap_reader`.

A message goes out through these:

    posting.post                 renders it and queues it, in the caller's transaction
    outbox.Outbox._deliver       encrypts it, and sends it until the homeserver accepts it

The other modules are:

    Connection    client, login, secret_files, rate_estimator, json_access
    Rooms         stored_room_state, fetched_room_state, room_admin, posting_permission,
                  invitations, aliases, typing_receipts
    History       history_reader, pagination
    Content       markdown_parser, markdown_to_html, render, split_markdown, long_text,
                  outgoing_content, event_metadata, media
    Encryption    crypto/
"""
