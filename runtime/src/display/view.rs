//! A run as it happens: its text, what the agent does on the way, and what is being waited for.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::text::{self, clip, line, safe};
use super::{Answers, Keyboard, Paint, Printer, Stream, denials, task_progress};
use crate::domain::{Body, Denial, Event, Finish};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const ERASE_LINE: &str = "\r\x1b[K";
/// A shorter wait is over before anyone wonders.
const SPINNER_AFTER: Duration = Duration::from_millis(300);
/// Where there is no terminal, a wait gets a line after the first of these, then at each second one.
const WAIT_LINE_AFTER: Duration = Duration::from_secs(2);
const WAIT_LINE_EVERY: Duration = Duration::from_secs(30);
const NOTE_COLUMNS_PIPED: usize = 160;
/// Of a file that a tool names.
const PATH_BYTES: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// The answer on stdout, and all else on stderr.
    Command,
    /// As `Command`, but an answer that is not streamed is left for the task's end.
    Task,
    /// Nothing on stdout, which is for JSON.
    Progress,
    /// Each event as a line of JSON on stdout.
    Events,
    /// All on stdout, with the node's name on each event.
    Console { on_terminal: bool },
}

pub struct View {
    printer: Printer,
    form: Form,
    pub node: Option<String>,
    /// What starts each note, where several tasks share the screen.
    subject: String,
    /// Where all but the answer goes.
    notes: Stream,
    paint: Paint,
    streams_text: bool,
    animates: bool,
    /// The stream whose last line has no newline yet.
    open_line: Option<Stream>,
    wait: Option<Wait>,
    spinner_shown: bool,
    /// The open line is an approval's question.
    asking: bool,
    denials: Vec<Denial>,
}

struct Wait {
    what: String,
    /// How far it has come.
    detail: String,
    since: Instant,
    /// How long it had lasted when it last got a line.
    told: Option<Duration>,
}

impl View {
    pub fn new(printer: &Printer, form: Form) -> Self {
        let (notes, streams_text, on_terminal) = match form {
            Form::Console { on_terminal } => (Stream::Out, on_terminal, on_terminal),
            Form::Command | Form::Task => (Stream::Err, Stream::Out.is_terminal(), Stream::Err.is_terminal()),
            Form::Progress | Form::Events => (Stream::Err, false, Stream::Err.is_terminal()),
        };
        Self {
            printer: printer.clone(),
            form,
            node: None,
            subject: String::new(),
            notes,
            paint: if on_terminal { notes.paint() } else { Paint::default() },
            streams_text,
            animates: on_terminal && std::env::var_os("TERM").is_none_or(|term| term != "dumb"),
            open_line: None,
            wait: None,
            spinner_shown: false,
            asking: false,
            denials: Vec::new(),
        }
    }

    /// One of several on the same screen, so it prints only whole lines, each with its subject.
    pub fn shared(printer: &Printer, subject: &str) -> Self {
        let mut view = Self::new(printer, Form::Progress);
        (view.subject, view.animates) = (format!("{subject}: "), false);
        view
    }

    pub fn streams_text(&self) -> bool {
        self.streams_text
    }

    pub fn printer(&self) -> &Printer {
        &self.printer
    }

    pub fn paint(&self) -> Paint {
        self.paint
    }

    pub fn is_unread(&self) -> bool {
        self.form == Form::Events && self.printer.has_failed()
    }

    pub fn event(&mut self, event: &Event) {
        if self.form == Form::Events {
            self.clear();
            return self.printer.out(text::json(&serde_json::to_value(event).unwrap_or_default()));
        }
        let in_console = matches!(self.form, Form::Console { .. });
        let room =
            self.notes.columns().map_or(NOTE_COLUMNS_PIPED, |all| all.saturating_sub(self.tag().len() + 1));
        match &event.body {
            Body::Start if in_console => self.note("start"),
            Body::Delta { text } if self.streams_text => self.stream(&safe(text)),
            Body::Reset if self.streams_text => self.note("the agent starts its answer again"),
            Body::ToolCall { name, input, .. } => {
                self.note(&clip(&format!("tool {}", tool_call(name, input)), room))
            }
            Body::ToolResult { output, failed: true, .. } if output.is_empty() => self.note("tool failed"),
            Body::ToolResult { output, failed: true, .. } => {
                self.note(&clip(&format!("tool failed: {}", clip(output, room)), room));
            }
            Body::ApprovalResult { allowed, .. } => self.note(if *allowed { "allowed" } else { "denied" }),
            // The console has no options to name.
            Body::Notice { denial: Some(denial), .. } if !in_console => self.denied(denial),
            Body::Notice { message, .. } => self.note(&line(message)),
            Body::Phase { phase } => self.note(task_progress::phase(*phase)),
            Body::Checkpoint { stat, .. } => self.note(&task_progress::checkpoint(stat, room)),
            Body::Check(check) => self.say(&task_progress::check(&self.tag(), check, self.paint)),
            Body::Complete { text, finish, .. } => self.complete(text, *finish),
            Body::Error(failure) if in_console => {
                self.say(&self.paint.bad(format!(
                    "{}error: {}",
                    self.tag(),
                    safe(failure.message.trim_end())
                )));
            }
            _ => {}
        }
    }

    fn denied(&mut self, denial: &Denial) {
        Denial::merge(&mut self.denials, [denial]);
        let counted = self.denials.iter().find(|listed| listed.is_same(denial)).unwrap_or(denial);
        self.note(&denials::line(counted));
    }

    fn complete(&mut self, answer: &str, finish: Finish) {
        self.clear();
        if finish == Finish::Length {
            self.note("the answer was cut short at the model's limit");
        }
        match self.form {
            Form::Command if !self.streams_text => self.printer.out(text::ended(answer.to_owned())),
            Form::Console { on_terminal } => {
                self.note("complete");
                if !on_terminal {
                    self.printer.out(text::ended(format!("{} {}", self.label("message"), safe(answer))));
                }
            }
            _ => {}
        }
    }

    /// Shows all of the input, since that is what would be allowed.
    pub fn approval(&mut self, id: &str, tool: &str, input: &Value) {
        let mut shown = self.paint.warn(format!("{}approval {}: {}", self.tag(), line(id), line(tool)));
        let value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let fields: Vec<_> = match input {
            Value::Object(fields) => fields.iter().map(|(key, it)| format!("{key}: {}", value(it))).collect(),
            Value::Null => Vec::new(),
            other => vec![value(other)],
        };
        for field in fields {
            shown += &format!("\n  {}", safe(&field).replace('\n', "\n    "));
        }
        self.say(&shown);
    }

    /// A question whose answer is yes or no.
    pub fn ask(&mut self, question: &str) {
        self.clear();
        self.printer.print(self.notes, self.paint.bold(format!("{question} [y/N] ")));
        (self.open_line, self.asking) = (Some(self.notes), true);
    }

    /// Says `lines`, which are safe already, and asks. Absent where there is no terminal to ask on.
    pub async fn confirm(&mut self, lines: &str, question: &str) -> Option<bool> {
        let mut keyboard = self.notes.is_terminal().then(Keyboard::open)??;
        keyboard.prepare();
        self.say(lines);
        self.ask(question);
        let yes = keyboard.answer().await;
        self.answered(yes, keyboard.echoes());
        Some(yes)
    }

    /// False once other output has come after the question.
    pub fn is_asking(&self) -> bool {
        self.asking
    }

    pub fn answered(&mut self, allow: bool, echoed: bool) {
        if !echoed {
            self.printer.print(self.notes, if allow { "y\n" } else { "n\n" });
        }
        (self.open_line, self.asking) = (None, false);
    }

    /// Prints lines that are safe already.
    pub fn say(&mut self, lines: &str) {
        self.clear();
        self.printer.print(self.notes, text::ended(lines.to_owned()));
    }

    /// A quiet line about the run, safe already.
    pub fn note(&mut self, note: &str) {
        self.say(&self.paint.dim(self.tag() + note));
    }

    fn tag(&self) -> String {
        if matches!(self.form, Form::Console { .. }) {
            self.label("event") + " "
        } else {
            format!("· {}", self.subject)
        }
    }

    pub fn label(&self, kind: &str) -> String {
        self.node.as_ref().map_or("[edge]".to_owned(), |node| format!("[node-{}-{kind}]", line(node)))
    }

    fn stream(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if self.asking {
            self.clear();
        }
        self.erase_spinner();
        self.wait.iter_mut().for_each(|wait| wait.since = Instant::now());
        self.printer.out(text);
        self.open_line = (!text.ends_with('\n')).then_some(Stream::Out);
    }

    /// `what` completes "waiting for". The clock starts again when it changes.
    pub fn wait_for(&mut self, what: &str) {
        if self.wait.as_ref().is_none_or(|wait| wait.what != what) {
            self.wait = Some(Wait {
                what: what.to_owned(),
                detail: String::new(),
                since: Instant::now(),
                told: None,
            });
        }
    }

    /// Shows the wait, if it has lasted. A line of the answer is never broken for it.
    pub fn tick(&mut self) {
        let Some(wait) = self.wait.as_mut().filter(|_| self.open_line.is_none()) else { return };
        let lasted = wait.since.elapsed();
        let clock = wait.detail.clone() + &text::duration(lasted);
        if self.animates && lasted >= SPINNER_AFTER {
            let frame = SPINNER[(lasted.as_millis() / 100) as usize % SPINNER.len()];
            let room = self.notes.columns().unwrap_or(80).saturating_sub(clock.len() + 6);
            let status = format!("{frame} {} ({clock})", clip(&format!("waiting for {}", wait.what), room));
            self.printer.offer(self.notes, ERASE_LINE.to_owned() + &self.paint.dim(status));
            self.spinner_shown = true;
        } else if !self.animates && lasted >= wait.told.map_or(WAIT_LINE_AFTER, |told| told + WAIT_LINE_EVERY)
        {
            wait.told = Some(lasted);
            let told = format!("· {}waiting for {} ({clock})\n", self.subject, line(&wait.what));
            self.printer.offer(Stream::Err, told);
        }
    }

    /// Shows the wait for as long as `work` takes.
    pub async fn during<T>(&mut self, what: &str, work: impl Future<Output = T>) -> T {
        self.during_with(what, || None, work).await
    }

    /// The same, with how far the work has come.
    pub async fn during_with<T>(
        &mut self,
        what: &str,
        progress: impl Fn() -> Option<String>,
        work: impl Future<Output = T>,
    ) -> T {
        self.wait_for(what);
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(super::watch::TICK, &mut work).await {
                Ok(done) => return done,
                Err(_) => {
                    if let Some((wait, progress)) = self.wait.as_mut().zip(progress()) {
                        wait.detail = progress + ", ";
                    }
                    self.tick();
                }
            }
        }
    }

    /// Leaves the cursor at the start of an empty line.
    pub fn clear(&mut self) {
        self.erase_spinner();
        self.asking = false;
        if let Some(stream) = self.open_line.take() {
            self.printer.print(stream, "\n");
        }
    }

    /// The terminal has echoed `^C`, wherever the cursor was.
    pub fn interrupted(&mut self) {
        self.spinner_shown = self.animates && self.open_line.is_none();
        self.clear();
    }

    fn erase_spinner(&mut self) {
        if std::mem::take(&mut self.spinner_shown) {
            self.printer.print(self.notes, ERASE_LINE);
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Its name and the part of its input that tells most, such as its command or its file. It is not safe yet.
pub fn tool_call(name: &str, input: &Value) -> String {
    let first_of = |keys: &[&str]| keys.iter().find_map(|key| input[key].as_str().map(str::to_owned));
    let telling = first_of(&["command"])
        .or_else(|| first_of(&["file_path", "filePath", "path"]).map(|path| path_end(&path)))
        .or_else(|| first_of(&["pattern", "url", "query"]))
        .unwrap_or_else(|| input.as_str().map_or_else(|| input.to_string(), str::to_owned));
    format!("{name}: {telling}")
}

/// A task's files lie deep in the node's folder, and the end of such a path says which file it is.
fn path_end(path: &str) -> String {
    if path.len() <= PATH_BYTES {
        return path.to_owned();
    }
    let mut ends = path.match_indices('/').map(|(at, _)| &path[at..]);
    ends.find(|end| end.len() <= PATH_BYTES).map_or_else(|| path.to_owned(), |end| format!("…{end}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::tool_call;

    #[test]
    fn a_long_path_keeps_its_end() {
        let edit = |path: &str| tool_call("Edit", &json!({ "file_path": path }));
        assert_eq!(edit("/home/me/app/src/main.rs"), "Edit: /home/me/app/src/main.rs");
        let deep = format!("/var/lib/iop/repositories/{}/checkouts/1/files/src/main.rs", "f".repeat(32));
        assert_eq!(edit(&deep), "Edit: …/checkouts/1/files/src/main.rs");
    }
}
