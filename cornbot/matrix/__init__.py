"""Everything that speaks Matrix. Raw events and HTTP requests go no further than this package.

An event comes in through these calls:

    sync.SyncLoop._sync_once     requests /sync
    sync_room_updates            lists each room's events, and marks them as new or as history
    inbox.Inbox.store            stores them with the sync token, and drops repeats
    inbox.Inbox.process          decrypts them, and parses them with `events.parse`
    chat.router.Router.route     decides what to do with each

A room whose events /sync left out takes a detour before the inbox, through
`sync_gap_recovery` and `gap_reader`.

A message goes out through these:

    posting.post                 renders it and queues it, in the caller's transaction
    outbox.Outbox._deliver       encrypts it, and sends it until the homeserver accepts it

The other modules are:

    Connection    client, homeserver_discovery, login, homeserver_rate_limit
    Rooms         room_state, room_state_view, room_state_requests, room_admin, posting_permission,
                  invitations, leave_empty_rooms, room_aliases_in_config, typing_receipts
    History       history_reader, pagination, find_sent_event
    Content       markdown_parser, markdown_to_html, render, split_markdown, long_text,
                  outgoing_content, event_metadata, media
    Encryption    crypto/
"""
