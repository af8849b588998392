"""One chaos run: set up, act while things break, let it settle, and gather the evidence."""

import asyncio
import contextlib
import time
from random import Random

from bench.chaos import faults, model, script
from bench.chaos.actions import SCENES, People, Scene
from bench.chaos.administration import Administration
from bench.chaos.clients import Client
from bench.chaos.evidence import Evidence, Kind, Room
from bench.chaos.rooms import LAYOUTS, create_room
from bench.chaos.servers import start_servers
from bench.testbed import Testbed
from tests.support.api import Api
from tests.support.homeservers import IMITATIONS
from tests.support.model import ScriptedModel

PROFILES = ["synapse", *IMITATIONS]
SCENES_AT_ONCE = 16
MOST_TIMEOUTS = 20
FOLD_LOOKUP = r"GET .*/state/ai\.cornball\.fold/"
LOOKUP_TIMEOUT_S = 3
EVIDENCE_FILE = "evidence.json.gz"


def record_run(folder, seed, actions, fault_count, profiles):
    """Do one run in this process, print its progress, and save its evidence in `folder`."""

    def tell(text):
        print(f"{time.strftime('%H:%M:%S')} seed {seed}: {text}", flush=True)

    folder.mkdir()
    evidence = asyncio.run(run(folder, seed, actions, fault_count, profiles, tell=tell))
    evidence.save(folder / EVIDENCE_FILE)
    tell("ended")


async def run(folder, seed, actions, fault_count, profiles, *, threads=2, tell=lambda text: None):
    """The bot's server takes on each of `profiles` in turn, for an equal share of the actions."""
    evidence, began = Evidence(seed, (actions, fault_count), list(profiles)), time.monotonic()
    async with contextlib.AsyncExitStack() as stack:
        chaos = Chaos(evidence, tell)
        await chaos.set_up(folder, stack, threads)
        await chaos.act(actions, fault_count)
        await chaos.gather()
    evidence.seconds = time.monotonic() - began
    return evidence


class Chaos:
    def __init__(self, evidence, tell):
        self.evidence, self.tell, self.random = evidence, tell, Random(evidence.seed)

    async def set_up(self, folder, stack, threads):
        self.servers = servers = await start_servers(folder, stack)
        self.model = await stack.enter_async_context(ScriptedModel())
        self.model.default = self._think
        testbed = Testbed(folder, servers.home, self.model, stack)
        self.model_proxy = await testbed.proxy(self.model.url)
        self.matrix_proxies = [
            await testbed.proxy(servers.home.url, profile if profile in IMITATIONS else None)
            for profile in self.evidence.profiles
        ]

        def client(server, account):
            stack.push_async_callback((person := Client(server.url, account)).close)
            return person

        homes = dict.fromkeys(["alice", "bob", "dave"], servers.home) | {"carol": servers.far}
        people = {name: client(at, await at.register(name)) for name, at in homes.items()}
        api = await stack.enter_async_context(Api())
        self.bot = bot = await testbed.bot(people["alice"], self._settings(people, api))
        rooms = [await create_room(layout, people, bot) for layout in LAYOUTS]
        administration = Administration(bot, api, client(servers.home, bot.account))
        self.people = People(self.evidence, bot, administration, rooms, people["dave"])
        self.people.workspace.mkdir()
        homes = [room.id for room in rooms if room.layout.folds]
        with_tools = [room.id for room in rooms if room.layout.workspace]
        fold = {"segment_rooms": homes, "after_days": 0, "excerpt_chars": 100_000}
        workspace = {"path": "workspace", "rooms": with_tools, "approval_timeout_s": 3600}
        bot.reload({"fold": fold, "workspaces": {"tallies": workspace}})
        await bot.logged("Reloaded")
        for room in rooms:
            owner = room.as_seen_by(room.members[0])
            roots = [None, *[(await owner.thread()).root for _ in range(threads)]]
            for index, root in enumerate(roots):
                self.people.add_session(room, root, room.members[index % len(room.members)])
        self.sessions = list(self.people.sessions)
        self.federated = next(r for r in rooms if len({m.url for m in r.members}) > 1)

    def _settings(self, people, api):
        operators = [people["alice"].user_id, people["carol"].user_id]
        # Enough retries that no answer becomes a notice, and context for every whole history.
        table = {"base_url": self.model_proxy.url, "retries": 10, "context_tokens": 2**17}
        return {
            "matrix": {"homeserver": self.matrix_proxies[0].url},
            "access": {"operators": operators, "users": [people["bob"].user_id]},
            "models": {"default": table},
            "memory": {"default": "on", "chars": 1200},
            "limits": {"turns_per_minute": 10_000},
            "http": Administration.http_settings(api),
        }

    def _think(self, request):
        self.evidence.requests.append(model.record(request))
        self.model.requests.clear()
        return model.reply_to(request)

    async def act(self, actions, fault_count):
        # The first question in each room exchanges its keys.
        await self._everywhere(People.last_question, [s for s in self.sessions if not s.thread])
        async with asyncio.TaskGroup() as tasks:
            self.faults = faults.Faults(
                self.bot, self.servers, self.matrix_proxies, self.model_proxy, self._nudge, tasks
            )
            supervisor = tasks.create_task(self.faults.supervise())
            await self._play_scenes(actions, fault_count)
            await self.faults.over()
            visited = [s for s in self.sessions if s.room.has_visitor and not s.thread]
            await self._everywhere(People.visit, visited)
            await self._everywhere(People.wait, self.people.sessions)
            # Whatever the bot was still going to repeat comes before these last answers.
            await self.faults.restart_bot()
            await self._everywhere(People.last_question, self.people.sessions)
            supervisor.cancel()
        await self.faults.stop()

    async def _play_scenes(self, actions, fault_count):
        random, evidence = self.random, self.evidence
        first = len(evidence.actions)
        moments = sorted(
            random.randrange(first, max(actions, first + 1)) for _ in range(fault_count)
        )
        planned = list(zip(moments, faults.plan(random, fault_count), strict=True))
        unplayed, places = random.sample(SCENES, len(SCENES)), asyncio.Semaphore(SCENES_AT_ONCE)
        profile = reported = 0
        async with asyncio.TaskGroup() as scenes:
            while unplayed or planned or len(evidence.actions) < actions:
                if len(evidence.timeouts) >= MOST_TIMEOUTS:
                    self.tell("giving up, because too much has timed out")
                    return
                done = len(evidence.actions)
                if planned and planned[0][0] <= done:
                    await self.faults.begin(planned.pop(0)[1], random)
                    if done >= actions and not unplayed:
                        continue
                if profile < min(done, actions - 1) * len(evidence.profiles) // actions:
                    profile += 1
                    await self.faults.restart_bot(profile)
                if done // 250 > reported:
                    reported = done // 250
                    self._report(profile)
                weights = [scene.weight for scene in SCENES]
                scene = unplayed.pop() if unplayed else random.choices(SCENES, weights)[0]
                fitting = [each for each in self.sessions if scene.fits(each)]
                [session] = random.choices(fitting, [each.room.layout.weight for each in fitting])
                await places.acquire()
                playing = self.people.play(scene, session, Random(random.random()))
                scenes.create_task(playing).add_done_callback(lambda _: places.release())
                await asyncio.sleep(random.expovariate(20))

    def _report(self, profile):
        evidence = self.evidence
        self.tell(
            f"{len(evidence.actions)} actions, {self.faults.count().total()} faults,"
            f" {len(evidence.timeouts)} timeouts, {len(self.faults.crashes)} crashes,"
            f" as {evidence.profiles[profile]}"
        )

    async def _everywhere(self, play, sessions):
        scene, random = Scene(play, 1), self.random
        await asyncio.gather(*(self.people.play(scene, session, random) for session in sessions))

    async def _nudge(self):
        """Give each server something to send. An idle one tries the other only once a minute."""
        for member in self.federated.members:
            room = self.federated.as_seen_by(member)
            await room.send("org.example.noise", {"at": str(time.time())}, clear=True)

    async def gather(self):
        evidence, people = self.evidence, self.people
        evidence.faults, evidence.crashes = dict(self.faults.count()), self.faults.crashes
        for room in people.rooms:
            events = [_without_marks(event) for event in await room.view.read_all()]
            members = [member.user_id for member in room.members]
            evidence.rooms[room.id] = Room(
                members, room.layout.encrypted, room.layout.public, events
            )
        for action in evidence.actions:
            if action.kind in (Kind.APPROVED, Kind.DENIED):
                file = people.workspace / script.tally_file(action.name)
                evidence.tallies[action.name] = file.read_text()
        lookups = [each for proxy in self.matrix_proxies for each in proxy.seen(FOLD_LOOKUP)]
        evidence.failed_lookups = [r.path.rpartition("/")[2] for r in lookups if _has_failed(r)]
        segments = await people.administration.segments()
        evidence.segments = {room: state["segment_of"] for room, state in segments.items()}


def _has_failed(lookup):
    if lookup.hit_by_fault or lookup.status not in (200, 404):
        return True
    return lookup.ended_at - lookup.at >= LOOKUP_TIMEOUT_S


def _without_marks(event):
    """Keep only what a Matrix client goes by."""

    def standard(content):
        kept = {key: content[key] for key in ("msgtype", "body", "m.relates_to") if key in content}
        if "m.new_content" in content:
            kept["m.new_content"] = standard(content["m.new_content"])
        return kept

    fields = {key: event[key] for key in ("event_id", "sender", "type", "origin_server_ts")}
    return {**fields, "content": standard(event["content"])}
