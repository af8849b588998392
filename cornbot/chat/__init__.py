"""Conversations in Matrix rooms: which messages the bot answers, and how the answers are posted.

A message takes this path. Each step commits to the database before the next begins, so the path
resumes after a crash.

1. `router.Router.route` decides what an event is, and calls `db.queue.add`.
2. `session_worker.SessionWorker` wakes up. `scheduler.next_steps` groups the waiting questions
   into a reply.
3. `reply_runner.ReplyRunner.answer` calls `Runtime.run_turn`. Meanwhile `streaming` posts drafts.
4. `final_reply.post_reply`, which is passed to `run_turn` as `on_commit`, removes the questions
   from the queue and puts the answer in the outbox, in the transaction that ends the run.
"""
