/** @file Sends decisions to the server once each, in order, and reports the outcome of each. */

/** @import { SaveResult } from "../api.js" */
/** @import { Command } from "./state.js" */
import { decodeMarker, requestJson } from "../api.js";
import { acceptMarker, reloadData, revealPlot } from "./navigation.js";
import { getErrorMessage, showNotice } from "./notices.js";
import { overview, state, updateState } from "./state.js";

const CLIENT = { client_id: crypto.randomUUID(), load_revision: overview.progress.revision };
/** These commands presume that the ones before them were saved. */
const DEPENDENT_PATHS = ["undo", "finish"];

/** @param {Command} command */
export function submitCommand(command) {
  if (state.commands.some(({ path }) => path === "finish")) {
    showNotice(`Did not ${command.label}, since the review is finishing.`);
    return;
  }
  updateState({ commands: [...state.commands, command] });
  if (state.commands.length === 1) sendCommands();
}

async function sendCommands() {
  while (state.commands.length > 0) {
    const [command] = state.commands;
    const body = { ...command.body, ...CLIENT, seen_revision: command.seenRevision };
    await requestJson(command.path, body).then(
      (result) => acceptResult(command, result),
      (error) => rejectCommand(command, error),
    );
  }
}

/**
 * Replace the optimistic effect of a saved command with the server's data.
 * @param {Command} command
 * @param {SaveResult} result
 */
async function acceptResult(command, result) {
  if (command.path === "finish") {
    updateState({ commands: [], isFinished: true });
    return;
  }
  const { description, marker, plot, progress, warning } = result;
  const isUndo = command.path === "undo";
  const hasOtherChanges = progress.revision > state.progress.revision + 1;
  updateState({ progress, ...(marker && acceptMarker(decodeMarker(marker))) });
  if (warning) showNotice(warning, "warning");
  if (!marker || hasOtherChanges) await reloadData().catch(reportError);
  const status = `${isUndo ? "Undone" : "Saved"}: ${description}.`;
  updateState({ commands: state.commands.slice(1), status });
  const isElsewhere = plot && plot.queue_index !== state.plot?.queue_index;
  if (isUndo && isElsewhere && state.commands.length === 0)
    revealPlot(plot, true).catch(reportError);
}

/**
 * Report a command that failed, cancel those that depend on it, and show the server's data.
 * @param {Command} command
 * @param {unknown} error
 */
async function rejectCommand(command, error) {
  showNotice(`Could not ${command.label}. ${getErrorMessage(error)}`);
  await reloadData().catch(() => {}); // fails only if the server has stopped, as just reported
  const later = state.commands.slice(1);
  const cancelled = later.filter(({ path }) => DEPENDENT_PATHS.includes(path));
  for (const { label } of cancelled)
    showNotice(`Did not ${label}, since an earlier action failed.`);
  updateState({ commands: later.filter((other) => !cancelled.includes(other)), status: "" });
}

/** @param {unknown} error */
const reportError = (error) => showNotice(getErrorMessage(error));
