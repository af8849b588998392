"""What the tests share: a homeserver, people, the bot, a scripted model and a proxy."""
