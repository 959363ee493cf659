//! A program on a real PTY, seen through an emulated screen.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use alacritty_terminal::event::{Event, EventListener};
use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::index::{Column, Point};
use alacritty_terminal::term::test::TermSize;
use alacritty_terminal::term::{Config, Term};
use alacritty_terminal::vte::ansi::Processor;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Program, wait_for, wait_until};

#[derive(Clone)]
struct Keyboard(Arc<Mutex<Box<dyn Write + Send>>>);

impl Keyboard {
    fn send(&self, keys: &str) {
        self.0.lock().unwrap().write_all(keys.as_bytes()).ok();
    }
}

impl EventListener for Keyboard {
    fn send_event(&self, event: Event) {
        if let Event::PtyWrite(reply) = event {
            self.send(&reply);
        }
    }
}

struct Seen {
    screen: Term<Keyboard>,
    bytes: Vec<u8>,
}

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    keyboard: Keyboard,
    seen: Arc<Mutex<Seen>>,
    reader: JoinHandle<()>,
    master: Box<dyn MasterPty + Send>,
}

impl Terminal {
    pub(crate) fn start(program: &Program, columns: u16, rows: u16) -> Self {
        let size = PtySize { cols: columns, rows, ..PtySize::default() };
        let pair = portable_pty::native_pty_system().openpty(size).unwrap();
        let mut command = CommandBuilder::new(&program.path);
        command.args(&program.args);
        command.cwd(&program.cwd);
        command.env_clear();
        command.env("TERM", "xterm-256color");
        program.env.iter().for_each(|(key, value)| command.env(key, value));
        let child = pair.slave.spawn_command(command).unwrap();

        let keyboard = Keyboard(Arc::new(Mutex::new(pair.master.take_writer().unwrap())));
        let screen =
            Term::new(Config::default(), &TermSize::new(columns.into(), rows.into()), keyboard.clone());
        let seen = Arc::new(Mutex::new(Seen { screen, bytes: Vec::new() }));
        let (mut output, shared) = (pair.master.try_clone_reader().unwrap(), seen.clone());
        let reader = std::thread::spawn(move || {
            let (mut parser, mut buffer): (Processor, _) = (Processor::new(), [0; 8192]);
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                let mut seen = shared.lock().unwrap();
                parser.advance(&mut seen.screen, &buffer[..length]);
                seen.bytes.extend(&buffer[..length]);
            }
        });
        Self { child, keyboard, seen, reader, master: pair.master }
    }

    /// Enter is `\r`, and Ctrl-C is `\x03`.
    pub fn type_keys(&self, keys: &str) {
        self.keyboard.send(keys);
    }

    /// What a person can see, scrollback included, with wrapped lines joined.
    pub fn screen(&self) -> String {
        let screen = &self.seen.lock().unwrap().screen;
        let start = Point::new(screen.topmost_line(), Column(0));
        let text = screen.bounds_to_string(start, Point::new(screen.bottommost_line(), screen.last_column()));
        text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n").trim_end().to_owned()
    }

    /// All that the program has written, escapes included.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().bytes).into_owned()
    }

    /// Whether the terminal is as a shell would want it: echoing, and reading whole lines.
    pub fn is_cooked(&self) -> bool {
        let wanted = rustix::termios::LocalModes::ECHO | rustix::termios::LocalModes::ICANON;
        self.master.get_termios().unwrap().local_flags.bits() & wanted.bits() == wanted.bits()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("{text:?} on the screen"), || self.screen().contains(text));
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_raw(self.child.process_id().unwrap().cast_signed()).unwrap(), signal)
                .unwrap();
        }
    }

    /// Its exit code, once it has ended and all its output is on the screen.
    #[track_caller]
    pub fn wait(&mut self) -> u32 {
        let status = wait_for("the program to end", || self.child.try_wait().unwrap());
        wait_until("the terminal to close", || self.reader.is_finished());
        status.exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("──── the screen\n{}", self.screen());
        }
    }
}
