//! A machine's SQLite database, and what the checker reads from it after each commit.
//!
//! These queries are the checker's own, so that it does not take the runtime's word for what is stored.

mod tasks;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use iop::domain::{Body, Change, Event, RunId};
use jiff::Timestamp;
use rusqlite::{Connection, Params, Row};

use super::machine::Surroundings;
use crate::history::{Fact, Step, needs_notice};
use crate::lock;
use crate::plan::{Place, PlannedRun, Profile};

/// The runs that the edge has stored.
#[derive(Default)]
pub struct Catalogue {
    runs: BTreeMap<String, usize>,
    pub open: BTreeSet<String>,
    pub last_change: u64,
    /// The latest change of which the owner is to be told.
    pub last_notice: Option<Change>,
}

pub struct Store {
    uri: PathBuf,
    watch: Mutex<Watch>,
}

/// What has been seen of a store so far.
struct Watch {
    /// It also keeps the database in memory while its program is down.
    connection: Connection,
    runs: BTreeSet<String>,
    last_event_row: i64,
    cancels: BTreeSet<String>,
    attempts: BTreeSet<(String, u32)>,
    declined: BTreeSet<(String, u32)>,
    conversations: BTreeSet<String>,
    feed_pruned: u64,
    /// By id: the number in the plan, and the record.
    tasks: BTreeMap<u32, (usize, String)>,
    /// The sizes of those that are there whole, by digest.
    artifacts: BTreeMap<String, u64>,
}

impl Default for Store {
    fn default() -> Self {
        static STORES: AtomicU64 = AtomicU64::new(0);
        let uri = PathBuf::from(format!("file:/store-{}?vfs=memdb", STORES.fetch_add(1, Relaxed)));
        let watch = Watch {
            connection: Connection::open(&uri).expect("SQLite has the memdb VFS"),
            runs: BTreeSet::new(),
            last_event_row: 0,
            cancels: BTreeSet::new(),
            attempts: BTreeSet::new(),
            declined: BTreeSet::new(),
            conversations: BTreeSet::new(),
            feed_pruned: 0,
            tasks: BTreeMap::new(),
            artifacts: BTreeMap::new(),
        };
        Self { uri, watch: Mutex::new(watch) }
    }
}

impl Store {
    pub fn uri(&self) -> PathBuf {
        self.uri.clone()
    }

    pub fn record_news(&self, place: Place, around: &Surroundings) {
        let Surroundings { catalogue, history, .. } = around;
        let (mut watch, mut catalogue) = (lock(&self.watch), lock(catalogue));
        let (steps, facts) = match place {
            Place::Edge | Place::OtherEdge(_) => watch.edge_news(&mut catalogue, around),
            place => (watch.node_steps(place), Vec::new()),
        };
        for (run, step) in steps {
            // A run that the edge never stored is told by the prompt that reaches a fake.
            if let Some(&planned) = catalogue.runs.get(&run) {
                history.step(planned, step);
            }
        }
        facts.into_iter().for_each(|fact| history.record(fact));
    }

    /// `VACUUM` may number rows anew, so this also shows that the edge relies on no row's number.
    pub fn back_up(&self) -> Self {
        let backup = Self::default();
        let copied = lock(&self.watch).connection.execute("VACUUM INTO ?", [backup.uri.to_str()]);
        copied.expect("a store can be copied");
        backup
    }

    /// Makes this backup the edge's store. What it holds already is no news.
    pub fn take_over(&self, around: &Surroundings) {
        let (mut watch, mut catalogue) = (lock(&self.watch), lock(&around.catalogue));
        (catalogue.open, catalogue.last_change, catalogue.last_notice) = Default::default();
        // It may be from before the edge's first start.
        if watch.connection.table_exists(None, "runs") == Ok(true) {
            watch.edge_news(&mut catalogue, around);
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

    fn node_steps(&mut self, place: Place) -> Vec<(String, Step)> {
        let sql = "SELECT run, number FROM attempts WHERE NOT released";
        let attempts = self.rows(sql, (), |row| Ok((row.get(0)?, row.get(1)?)));
        let new = attempts.into_iter().filter(|attempt| self.attempts.insert(attempt.clone()));
        new.map(|(run, number)| (run, Step::Claimed { place, number })).collect()
    }

    fn names(&self, sql: &str) -> BTreeSet<String> {
        self.rows(sql, (), |row| row.get(0)).into_iter().collect()
    }

    /// The history gets the steps first, and the commit's end last.
    fn edge_news(
        &mut self,
        catalogue: &mut Catalogue,
        around: &Surroundings,
    ) -> (Vec<(String, Step)>, Vec<Fact>) {
        let of_tasks = self.task_facts(catalogue, around);
        let steps = self.edge_steps(catalogue);
        (steps, of_tasks.into_iter().chain(self.edge_facts(catalogue)).collect())
    }

    fn edge_steps(&mut self, catalogue: &mut Catalogue) -> Vec<(String, Step)> {
        let runs = self.rows("SELECT id FROM runs ORDER BY number", (), |row| row.get::<_, String>(0));
        let before = replace(&mut self.runs, runs.iter().cloned().collect());
        let mut news = Vec::from_iter(before.difference(&self.runs).map(|run| (run.clone(), Step::Pruned)));
        if !news.is_empty() {
            // SQLite gives the numbers of deleted rows out again.
            self.last_event_row =
                self.rows("SELECT ifnull(max(rowid), 0) FROM events", (), |row| row.get(0))[0];
        }
        for run in runs.into_iter().filter(|run| !before.contains(run)) {
            let sql = "SELECT request ->> 'prompt', iif(request -> 'work' IS NULL, NULL, request) FROM runs WHERE id = ?";
            let (prompt, of_task) =
                self.rows(sql, [&run], |row| <(String, Option<String>)>::try_from(row)).remove(0);
            catalogue.runs.extend(PlannedRun::named_in(&prompt).map(|planned| (run.clone(), planned)));
            catalogue.open.insert(run.clone());
            if let Some(request) = of_task {
                assert!(catalogue.runs.contains_key(&run), "no task lists its run {run}");
                let request = serde_json::from_str(&request).expect("a stored request is JSON");
                news.push((run.clone(), Step::Made(request)));
            }
            news.push((run.clone(), Step::Stored(RunId(run))));
        }
        for run in self.names("SELECT id FROM runs WHERE cancelled") {
            if self.cancels.insert(run.clone()) {
                news.push((run, Step::CancelStored));
            }
        }
        self.new_attempts(&mut news);
        for (rowid, event) in self.new_events() {
            self.last_event_row = rowid;
            if event.body.is_ending() {
                catalogue.open.remove(&event.run.0);
            }
            news.push((event.run.0.clone(), Step::Event(event)));
        }
        news
    }

    fn edge_facts(&mut self, catalogue: &mut Catalogue) -> Vec<Fact> {
        let conversations = self.names("SELECT name FROM conversations");
        let before = replace(&mut self.conversations, conversations);
        let mut facts =
            Vec::from_iter(before.difference(&self.conversations).cloned().map(Fact::ConversationPruned));

        let pruned = self.rows("SELECT ifnull(min(seq), 1) - 1 FROM changes", (), |row| row.get(0))[0];
        if replace(&mut self.feed_pruned, pruned) != pruned {
            facts.push(Fact::FeedPruned(pruned));
        }
        let sql = "SELECT seq, at, body FROM changes WHERE seq > ? ORDER BY seq";
        let changes = self.rows(sql, [catalogue.last_change], |row| {
            let news = serde_json::from_str(row.get_ref(2)?.as_str()?).expect("a stored change is JSON");
            Ok(Change { seq: row.get(0)?, at: time(row.get(1)?), news })
        });
        catalogue.last_change = changes.last().map_or(catalogue.last_change, |change| change.seq);
        catalogue.last_notice =
            changes.iter().rfind(|it| needs_notice(it)).cloned().or(catalogue.last_notice.take());
        facts.push(Fact::Committed(changes));
        facts
    }

    fn new_attempts(&mut self, news: &mut Vec<(String, Step)>) {
        let sql = "SELECT run, number, node, target, iif(refused, failure, NULL) FROM attempts";
        let attempts =
            self.rows(sql, (), |row| <(String, u32, String, String, Option<String>)>::try_from(row));
        for (run, number, node, target, failure) in attempts {
            if self.attempts.insert((run.clone(), number)) {
                let node = Place::named(&node).and_then(Place::node).expect("a node of the plan");
                let profile = Profile::all().into_iter().find(|profile| profile.target() == target);
                news.push((
                    run.clone(),
                    Step::Attempt { number, node, profile: profile.expect("a known target") },
                ));
            }
            if let Some(failure) = failure
                && self.declined.insert((run.clone(), number))
            {
                let failure = serde_json::from_str(&failure).expect("a stored failure is JSON");
                news.push((run, Step::AttemptDeclined { number, failure }));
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
        self.rows(sql, [self.last_event_row], |row| {
            let mut body = serde_json::from_str(row.get_ref(4)?.as_str()?).expect("a stored event is JSON");
            if let Body::Complete { text, .. } = &mut body {
                *text = row.get(5)?;
            }
            let at = time(row.get(3)?);
            Ok((row.get(0)?, Event { run: RunId(row.get(1)?), seq: row.get(2)?, body, at }))
        })
    }
}

fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).expect("a stored time is in range")
}
