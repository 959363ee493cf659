//! A machine's SQLite database, and what the checker reads from it after each commit.
//!
//! These queries are the checker's own, so that it does not take the runtime's word for what is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use iop::domain::{Body, Event, Request, RunId};
use jiff::Timestamp;
use rusqlite::{Connection, Params, Row};

use crate::history::{History, Step};
use crate::lock;
use crate::plan::{Place, PlannedRun, Profile};

/// The runs that the edge has stored.
#[derive(Default)]
pub struct Catalogue {
    runs: BTreeMap<String, usize>,
    pub open: BTreeSet<String>,
}

pub struct Store {
    uri: PathBuf,
    watch: Mutex<Watch>,
}

struct Watch {
    /// It also keeps the database in memory while its program is down.
    connection: Connection,
    runs: i64,
    events: i64,
    cancels: BTreeSet<String>,
    attempts: BTreeSet<(String, u32)>,
    refusals: BTreeSet<(String, u32)>,
}

impl Default for Store {
    fn default() -> Self {
        static STORES: AtomicU64 = AtomicU64::new(0);
        let uri = PathBuf::from(format!("file:/store-{}?vfs=memdb", STORES.fetch_add(1, Relaxed)));
        let watch = Watch {
            connection: Connection::open(&uri).expect("SQLite has the memdb VFS"),
            runs: 0,
            events: 0,
            cancels: BTreeSet::new(),
            attempts: BTreeSet::new(),
            refusals: BTreeSet::new(),
        };
        Self { uri, watch: Mutex::new(watch) }
    }
}

impl Store {
    pub fn uri(&self) -> PathBuf {
        self.uri.clone()
    }

    pub fn record_news(&self, place: Place, catalogue: &Mutex<Catalogue>, history: &History) {
        let (mut watch, mut catalogue) = (lock(&self.watch), lock(catalogue));
        let news = match place {
            Place::Edge => watch.edge_news(&mut catalogue),
            place => watch.node_news(place),
        };
        for (run, step) in news {
            // A run that the edge never stored is told by the prompt that reaches a fake.
            if let Some(&planned) = catalogue.runs.get(&run) {
                history.step(planned, step);
            }
        }
    }

    /// How many attempts a node holds for the edge.
    pub fn unreleased(&self) -> usize {
        let sql =
            "SELECT 1 FROM attempts a WHERE NOT released OR EXISTS (SELECT 1 FROM events WHERE run = a.run)";
        lock(&self.watch).rows(sql, (), |_| Ok(())).len()
    }
}

impl Watch {
    fn rows<T>(&self, sql: &str, params: impl Params, read: impl Fn(&Row) -> rusqlite::Result<T>) -> Vec<T> {
        let rows = self
            .connection
            .prepare_cached(sql)
            .and_then(|mut query| query.query_map(params, read)?.collect());
        rows.unwrap_or_else(|error| panic!("the checker cannot read the store with `{sql}`: {error}"))
    }

    fn node_news(&mut self, place: Place) -> Vec<(String, Step)> {
        let sql = "SELECT run, number FROM attempts WHERE NOT released";
        let attempts = self.rows(sql, (), |row| Ok((row.get(0)?, row.get(1)?)));
        let new = attempts.into_iter().filter(|attempt| self.attempts.insert(attempt.clone()));
        new.map(|(run, number)| (run, Step::Claimed { place, number })).collect()
    }

    fn edge_news(&mut self, catalogue: &mut Catalogue) -> Vec<(String, Step)> {
        let mut news = Vec::new();
        let sql = "SELECT number, id, request FROM runs WHERE number > ? ORDER BY number";
        for (number, run, request) in
            self.rows(sql, [self.runs], |row| <(i64, String, String)>::try_from(row))
        {
            let request: Request = serde_json::from_str(&request).expect("a stored request is JSON");
            self.runs = number;
            catalogue
                .runs
                .extend(PlannedRun::named_in(&request.prompt).map(|planned| (run.clone(), planned)));
            catalogue.open.insert(run.clone());
            news.push((run.clone(), Step::Stored(RunId(run))));
        }
        for run in self.rows("SELECT id FROM runs WHERE cancelled", (), |row| row.get::<_, String>(0)) {
            if self.cancels.insert(run.clone()) {
                news.push((run, Step::CancelStored));
            }
        }
        self.new_attempts(&mut news);
        for (rowid, event) in self.new_events() {
            self.events = rowid;
            if event.body.is_ending() {
                catalogue.open.remove(&event.run.0);
            }
            news.push((event.run.0.clone(), Step::Event(event)));
        }
        news
    }

    fn new_attempts(&mut self, news: &mut Vec<(String, Step)>) {
        let sql = "SELECT run, number, node, target, refused FROM attempts";
        let attempts = self.rows(sql, (), |row| <(String, u32, String, String, bool)>::try_from(row));
        for (run, number, node, target, refused) in attempts {
            if self.attempts.insert((run.clone(), number)) {
                let node = Place::named(&node).and_then(Place::node).expect("a node of the plan");
                let profile = Profile::all().into_iter().find(|profile| profile.target() == target);
                news.push((
                    run.clone(),
                    Step::Attempt { number, node, profile: profile.expect("a known target") },
                ));
            }
            if refused && self.refusals.insert((run.clone(), number)) {
                news.push((run, Step::AttemptRefused { number }));
            }
        }
    }

    fn new_events(&self) -> Vec<(i64, Event)> {
        let sql = "SELECT events.rowid, run, seq, at, body, iif(body LIKE '{\"type\":\"complete\"%', ifnull(( \
                       SELECT group_concat(part.body ->> 'text', '' ORDER BY part.seq) \
                       FROM long_texts long JOIN events part USING (run) \
                       WHERE run = runs.id AND part.seq BETWEEN long.first_seq AND long.last_seq \
                       AND part.body ->> 'type' = 'delta'), runs.text), '') \
                   FROM events JOIN runs ON runs.id = run \
                   WHERE events.rowid > ? ORDER BY events.rowid";
        self.rows(sql, [self.events], |row| {
            let mut body = serde_json::from_str(row.get_ref(4)?.as_str()?).expect("a stored event is JSON");
            if let Body::Complete { text, .. } = &mut body {
                *text = row.get(5)?;
            }
            let at = Timestamp::from_millisecond(row.get(3)?).expect("a stored time is in range");
            Ok((row.get(0)?, Event { run: RunId(row.get(1)?), seq: row.get(2)?, body, at }))
        })
    }
}
