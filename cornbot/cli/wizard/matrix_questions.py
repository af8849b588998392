"""The questions about Matrix: the homeserver, the bot's account and profile, and who may chat.

Nothing on the homeserver changes until every question has been answered. A new account has a
generated password, which would be lost if `init` were interrupted between creating the account and
writing the file. The bot logs in only once, because Synapse allows few logins in a row.
"""

import asyncio
import secrets
import sys
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack

from pydantic import SecretStr

from cornbot.cli.diagnostics.matrix import check_homeserver, describe_login_failure, temporary_login
from cornbot.cli.diagnostics.result import CheckResult
from cornbot.cli.wizard import avatar_picture, matrix_profile, registration
from cornbot.cli.wizard.flags import Flags
from cornbot.cli.wizard.prompts import InputEnded, Prompts
from cornbot.config import value_types
from cornbot.config.settings import AccessSettings, MatrixSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError
from cornbot.core.ids import UserId, localpart_of
from cornbot.matrix.client import Client


class AccountSetup:
    """Holds the connection to the homeserver from the first question until `close`."""

    def __init__(self, flags: Flags, prompts: Prompts, runner: asyncio.Runner) -> None:
        self._flags = flags
        self._prompts = prompts
        self._runner = runner
        self._clock = Clock()
        self._connections = AsyncExitStack()
        # None while no homeserver has answered. It has a token once the bot has logged in.
        self._client: Client | None = None
        self._is_new = False

    def close(self) -> None:
        self._runner.run(self._connections.aclose())

    def ask_account(self) -> MatrixSettings:
        """Return the settings of a working login, or of the account `create_if_new` will create."""
        while True:
            matrix = self._ask_homeserver()
            if with_login := self._ask_login(matrix):
                return with_login

    def _ask_homeserver(self) -> MatrixSettings:
        flags, prompts = self._flags, self._prompts
        user_id, self._client = None, None
        while True:
            question = "The bot's Matrix id (I can create the account)"
            user_id = user_id or prompts.ask(
                "--user-id", flags.user_id, question, value_types.user_id
            )
            question = "Its homeserver's address (Enter to look it up)"
            given = prompts.ask("--homeserver", flags.homeserver, question, _homeserver, "")
            if flags.offline:
                return MatrixSettings(user_id=user_id, homeserver=given or None)
            result, url = self._runner.run(check_homeserver(user_id, given or None, self._clock))
            if (step := prompts.review(result)) == "continue":
                if not result.failed:
                    self._client = Client(url, self._clock)
                    self._connections.push_async_callback(self._client.close)
                return MatrixSettings(user_id=user_id, homeserver=url or None)
            if step == "restart":
                user_id = None

    def _ask_login(self, matrix: MatrixSettings) -> MatrixSettings | None:
        """Ask for the bot's credentials. Return None if the person wants to retype the bot's id."""
        flags = self._flags
        self._is_new = False
        exists = self._look_up(matrix.user_id).exists
        has_login = flags.password_file or flags.access_token_file
        if flags.creates_account:
            if exists and not has_login and not self._prompts.interactive:
                raise CornbotError(
                    f"{matrix.user_id} already exists. Give its password with --password-file, or "
                    "choose another id.\nNothing was written."
                )
            self._is_new = not exists
        elif self._client and not exists and not has_login:
            choice = self._ask_whether_to_create(matrix.user_id, is_missing=exists is False)
            if choice == "retype":
                return None
            self._is_new = choice == "create"
        if self._is_new:
            return matrix.model_copy(update={"password": self._new_password()})
        while True:
            attempt = matrix.model_copy(update=self._ask_credentials())
            if not self._client:
                return attempt
            step = self._prompts.review(self._runner.run(self._log_in(attempt)))
            if step != "repeat":
                return attempt if step == "continue" else None

    def _ask_whether_to_create(self, user_id: str, *, is_missing: bool) -> str:
        if is_missing:
            # Synapse also reports an existing account as missing if it has no name or avatar.
            finding, choices = f"knows no {user_id}", ["create", "login", "retype"]
        elif sys.stdin.isatty():
            finding, choices = f"does not say if {user_id} exists", ["login", "create", "retype"]
        else:
            # Do not ask when the answers are piped in, because the next line is the password.
            return "login"
        question = (
            f"The homeserver {finding}. Create the account, log in to it, or retype the id? "
            f"({', '.join(choices)})"
        )
        return self._prompts.choose("--password-file", question, {word: word for word in choices})

    def _new_password(self) -> SecretStr:
        if file := self._flags.password_file:
            return SecretStr(self._prompts.ask_secret("password", file, "Its new password"))
        # The prefix satisfies a policy that asks for every kind of character.
        return SecretStr(f"Cb1-{secrets.token_urlsafe(24)}")

    def _ask_credentials(self) -> dict[str, SecretStr]:
        flags, ask = self._flags, self._prompts.ask_secret
        if not flags.access_token_file:
            question = "Its password (Enter to give an access token instead)"
            file = flags.password_file
            if password := ask("password", file, question, optional=not file):
                return {"password": SecretStr(password)}
        token = ask("access_token", flags.access_token_file, "Its access token")
        return {"access_token": SecretStr(token)}

    async def _log_in(self, matrix: MatrixSettings) -> CheckResult:
        try:
            login = temporary_login(matrix, self._clock)
            self._client = await self._connections.enter_async_context(login)
        except CornbotError as error:
            return describe_login_failure(error)
        return CheckResult("ok", "login", matrix.user_id)

    def _look_up(self, user_id: str) -> matrix_profile.Lookup:
        if not self._client:
            return matrix_profile.Lookup(exists=None)
        return self._runner.run(matrix_profile.look_up(self._client, user_id))

    def ask_access(self, bot: str) -> AccessSettings:
        def parse_operators(text: str) -> tuple[str, ...]:
            if not set(found := _user_ids(text)) - {bot}:
                raise ValueError("names nobody but the bot. Give the id that you chat with.")
            return found

        flags, prompts = self._flags, self._prompts
        while True:
            given = " ".join(flags.operators) or None
            operators = prompts.ask("--operator", given, "Your own Matrix id", parse_operators)
            named = [each for each in operators if each != bot and not each.startswith("@*:")]
            if not self._client or all(map(self._confirm_operator, named)):
                break
        question = "Who else may chat (ids, or @*:server; Enter for nobody)"
        users = prompts.ask("--user", " ".join(flags.users) or None, question, _user_ids, "")
        for wildcard in (entry for entry in operators + users if entry.startswith("@*:")):
            text = (
                f"{wildcard} admits every account on that server. That includes a bridge's users, "
                "so anyone who writes through a WhatsApp, Telegram or IRC bridge there. "
                "List people by name unless you mean that."
            )
            CheckResult("warn", "access", text).show()
        return AccessSettings(operators=operators, users=users)

    def _confirm_operator(self, user_id: str) -> bool:
        """Look the operator up. Return False if the person wants to type the id again."""
        found = self._look_up(user_id)
        if found.exists:
            name = f" ({found.name})" if found.name else ""
            CheckResult("ok", "operator", f"{user_id}{name}").show()
            return True
        if found.error and found.error.status in (401, 403):
            CheckResult("skip", "operator", f"The profile of {user_id} is not public.").show()
            return True
        cause = f"The homeserver knows no {user_id}."
        if found.error:
            cause = f"{user_id} could not be looked up: {found.error}"
        text = f"{cause} Check its spelling, since the bot obeys only that id."
        if not self._prompts.interactive:
            # A script may create the operator's account later.
            CheckResult("warn", "operator", text).show()
            return True
        return self._prompts.review(CheckResult("FAIL", "operator", text)) == "continue"

    def ask_profile(self) -> matrix_profile.ProfileChange:
        """Ask for the bot's name and avatar. By default an existing account keeps its own."""
        if not self._client and self._flags.name is None and self._flags.avatar is None:
            return matrix_profile.ProfileChange()
        flags, ask = self._flags, self._prompts.ask_optional
        keep = "" if self._is_new else " (Enter to keep it)"
        name, avatar = ("cornbot", avatar_picture.BUILT_IN_AVATAR) if self._is_new else ("", "")
        given_name, given_avatar = flags.name, flags.avatar
        if not self._prompts.interactive:
            given_name, given_avatar = given_name or name, given_avatar or avatar
        question = f"Its avatar: a picture's path, {avatar_picture.BUILT_IN_AVATAR}, or none{keep}"
        return matrix_profile.ProfileChange(
            ask("--name", given_name, f"The bot's display name{keep}", str.strip, name) or None,
            ask("--avatar", given_avatar, question, avatar_picture.load_avatar, avatar),
        )

    def create_if_new(self, matrix: MatrixSettings) -> MatrixSettings:
        """Create the account, if the person chose to. The token or shared secret is not stored."""
        method = None
        if self._flags.creates_account:
            method = "secret" if self._flags.shared_secret_file else "token"
        while self._is_new:
            if not method and not self._prompts.interactive:
                raise InputEnded(
                    "The input ended before the account could be created. Answer every question, "
                    "or pass --registration-token-file or --shared-secret-file."
                )
            method = method or self._prompts.choose(
                "--registration-token-file",
                "Create it with a registration token, or Synapse's shared secret? (token, secret)",
                {"token": "token", "secret": "secret"},
            )
            try:
                return self._register(matrix, method)
            except registration.RegistrationError as error:
                failure = CheckResult("FAIL", "account", str(error))
            step = self._prompts.review(failure, is_online_check=False)
            if step == "continue":
                text = f"{matrix.user_id} was not created. Create it, and set matrix.password."
                CheckResult("warn", "account", text).show()
                self._client = None
                break
            if step == "restart":
                matrix, method = self.ask_account(), None
        return matrix

    def _register(self, matrix: MatrixSettings, method: str) -> MatrixSettings:
        if not self._client:
            raise registration.RegistrationError("The homeserver does not answer. Start it.")
        assert matrix.password
        flags, ask = self._flags, self._prompts.ask_secret
        register: Callable[[Client, str, str, str], Coroutine[None, None, UserId]]
        if method == "token":
            register = registration.register_with_token
            secret = ask("registration_token", flags.registration_token_file, "The token")
        else:
            register = registration.register_with_shared_secret
            secret = ask("shared_secret", flags.shared_secret_file, "The secret (it is not stored)")
        name, password = localpart_of(matrix.user_id), matrix.password.get_secret_value()
        created = self._runner.run(register(self._client, name, password, secret))
        CheckResult("ok", "account", f"Created {created}.").show()
        if created != matrix.user_id:
            text = f"The homeserver named it {created}, not {matrix.user_id}. That id is used."
            CheckResult("warn", "account", text).show()
        return matrix.model_copy(update={"user_id": created})

    def update_profile(self, matrix: MatrixSettings, change: matrix_profile.ProfileChange) -> None:
        """Set the bot's name and avatar. A failure is only a warning, as the bot needs neither."""
        if change == matrix_profile.ProfileChange():
            return

        async def update() -> None:
            if not (self._client and self._client.token):
                login = temporary_login(matrix, self._clock)
                self._client = await self._connections.enter_async_context(login)
            await matrix_profile.update_profile(self._client, change)

        try:
            self._runner.run(update())
        except CornbotError as error:
            fix = "Log in as the bot in a Matrix client to set them."
            CheckResult("warn", "profile", f"The name or avatar was not set: {error} {fix}").show()
        else:
            CheckResult("ok", "profile", "Updated.").show()


def _homeserver(text: str) -> str:
    return text.strip() and value_types.homeserver_url(text)


def _user_ids(text: str) -> tuple[str, ...]:
    return tuple(map(value_types.user_pattern, value_types.split_ids(text)))
