"""Procedures that are listed in the system prompt, and loaded by the ``skill`` tool."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flask_agora.actors import Actor
from flask_agora.errors import ConfigurationError, Refusal, ToolError
from flask_agora.features.skills import folders
from flask_agora.features.skills.skill import SCOPES, Skill
from flask_agora.globals import current_run
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.runtime import Runtime
from flask_agora.tools import Tool

log = logging.getLogger(__name__)

_HEADING = (
    "These skills are procedures for particular tasks. When one fits the task, load it with the "
    "`skill` tool before you go on, and follow it."
)
_LISTED_FILES = 100


class Skills:
    tool_names = ("skill",)

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings = runtime, runtime.settings.skills
        self._configured = self._read_configured()
        self._tool = Tool(function=self._load, name="skill", anonymous=self._settings.anonymous)

    def visible(self, actor: Actor) -> list[Skill]:
        """The narrowest of each name. Call it in the host's context."""
        if actor.anonymous and not self._settings.anonymous:
            return []
        configured = self._read_configured() if self._runtime.app.debug else self._configured
        providers = self._runtime.declarations.callbacks.get("skill_provider", ())
        given = [item for provider in providers for item in provider(actor) or ()]
        found = [skill for item in given for skill in self._provided(item)] + configured
        by_name: dict[str, Skill] = {}
        for skill in sorted(found, key=lambda skill: (SCOPES.index(skill.scope), skill.name)):
            by_name.setdefault(skill.name, skill)
        most = self._settings.max_skills
        if len(by_name) > most:
            log.warning("An actor has %d skills; max_skills allows %d.", len(by_name), most)
        return list(by_name.values())[:most]

    def tools(self, run: ActiveRun) -> Iterator[Tool]:
        if self._of_run(run):
            yield self._tool

    def instructions(self, run: ActiveRun) -> str | None:
        if run.scratch["offered"].get("skill") is not self._tool:
            return None
        lines = [f"- {skill.name}: {skill.description}" for skill in self._of_run(run).values()]
        return "\n".join([_HEADING, *lines])

    def _of_run(self, run: ActiveRun) -> dict[str, Skill]:
        if "skills" not in run.scratch:
            with run.host():
                run.scratch["skills"] = {skill.name: skill for skill in self.visible(run.actor)}
        skills: dict[str, Skill] = run.scratch["skills"]
        return skills

    def _load(self, name: str, file: str | None = None) -> str:
        """Load a skill's instructions, or one of the files that come with it.

        Args:
            name: The skill's name, as listed.
            file: A path from the skill's list of files.
        """
        skill = self._of_run(current_run).get(name)
        if skill is None:
            raise ToolError("There is no such skill.")
        files = folders.bundled_files(skill.folder) if skill.folder else {}
        if not file:
            listed = ", ".join(list(files)[:_LISTED_FILES])
            return skill.instructions + (f"\n\nFiles of this skill: {listed}" if files else "")
        path = files.get(unicodedata.normalize("NFC", file).removeprefix("./"))
        if path is None:
            raise ToolError("This skill has no such file.")
        try:
            return folders.read_text(path)
        except Refusal as refusal:
            raise ToolError(refusal.message) from None

    def _read_configured(self) -> list[Skill]:
        skills = folders.read_folders(self._path(folder) for folder in self._settings.folders)
        if len(skills) > self._settings.max_skills:
            raise ConfigurationError(
                f"The folders of AGORA_SKILLS hold {len(skills)} skills. Raise its 'max_skills', "
                f"which is {self._settings.max_skills}."
            )
        return skills

    def _provided(self, item: Mapping[str, Any]) -> list[Skill]:
        if "folder" not in item or "instructions" in item:
            return [Skill(**item)]
        # A tenant that has no folder has no skills.
        root = self._path(item["folder"])
        found = folders.read_folders([root]) if root.is_dir() else []
        return [replace(skill, scope=item.get("scope", "global")) for skill in found]

    def _path(self, folder: str | Path) -> Path:
        return Path(self._runtime.app.root_path, folder)
