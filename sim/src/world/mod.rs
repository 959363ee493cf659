//! The simulated world: turmoil's hosts, with the real edge and nodes on them, and the faults of a plan.

mod checkout;
mod fake;
mod faults;
mod files;
mod git;
mod incarnation;
mod log;
mod machine;
mod network;
mod process;
mod program_files;
mod programs;
mod receiver;
mod shared_store;
mod shell;
mod socket;
mod store;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::LocalBoxFuture;
use tokio::sync::mpsc;

pub use self::machine::EPOCH;

use self::incarnation::Incarnation;
use self::machine::{Machine, Surroundings};
use self::network::Network;
use self::store::Store;
use crate::client::Clients;
use crate::history::{Death, Fact, History, Trace};
use crate::lock;
use crate::plan::{Fault, Place, Plan, Seam, Trouble};

/// From the last fault until every run must have ended: a full queue, and then a full time limit.
const SETTLE_TIME_MAX: Duration = Duration::from_secs(180);
/// Long enough for a process that is told to stop to be gone.
const AFTERMATH: Duration = Duration::from_secs(4);
/// For each of the steps after that, on a healthy fleet.
const STEP_TIME_MAX: Duration = Duration::from_secs(30);
/// For a node to try a broken profile again, after pauses that have grown while it was broken.
const RETRY_TIME_MAX: Duration = Duration::from_secs(180);
/// For a try at a notice to be given up, and for the longest back-off after it.
const NOTICE_TIME_MAX: Duration = Duration::from_secs(330);
/// How long after it has exited by itself a program is started again, as a service manager would.
const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// Plays a plan to its end.
pub fn play(plan: &Plan) -> Trace {
    let history = Arc::new(History::default());
    let mut world = World::new(plan, &history);
    // The panic's hook has put it in the history.
    let _ = log::into(Some(&history), || catch_unwind(AssertUnwindSafe(|| world.play())));
    history.finish()
}

struct World {
    sim: turmoil::Sim<'static>,
    around: Arc<Surroundings>,
    hosts: BTreeMap<Place, SimHost>,
    /// When the fault at each position in the plan begins or, with `false`, ends.
    changes: VecDeque<(Duration, usize, bool)>,
    clients: Rc<Clients>,
    client_tasks: mpsc::UnboundedSender<LocalBoxFuture<'static, ()>>,
    open_client_tasks: Rc<Cell<usize>>,
    /// The machines that each fault under way has met, by its position in the plan.
    victims: BTreeMap<usize, Vec<Place>>,
    /// With the epoch of its lease.
    backup: Option<(Store, u64)>,
    /// Nodes that stop are not started again.
    closing: bool,
}

/// A machine, and what runs on its turmoil host.
struct SimHost {
    machine: Arc<Machine>,
    program: Rc<RefCell<Option<Incarnation>>>,
    starts_at: Duration,
}

impl SimHost {
    fn with_program(&self, work: impl FnOnce(&Incarnation)) {
        self.program.borrow().as_ref().map(work);
    }

    fn kill(&self) {
        self.with_program(|program| program.end(Death::Killed(Seam::Anywhere)));
    }

    fn terminate(&self) {
        self.with_program(|program| program.sigterm.cancel());
    }

    fn is_ready(&self) -> bool {
        self.program
            .borrow()
            .as_ref()
            .is_some_and(|program| program.ready.load(Relaxed) && !program.sigterm.is_cancelled())
    }

    fn should_run(&self) -> bool {
        match self.machine.place {
            Place::Twin(_) => self.machine.suffers(|trouble| trouble == Trouble::Twin),
            _ => !self.machine.suffers(Trouble::keeps_program_down),
        }
    }
}

impl World {
    fn new(plan: &Plan, history: &Arc<History>) -> Self {
        let mut sim = turmoil::Builder::new()
            .rng_seed(plan.seed)
            .epoch(UNIX_EPOCH)
            .tick_duration(plan.tick)
            .max_message_latency(plan.tick * 2)
            .tcp_capacity(256)
            .simulation_duration(Duration::MAX)
            .enable_random_order()
            .build();
        let around = Arc::new(Surroundings {
            plan: plan.clone(),
            history: history.clone(),
            network: Network::new(history.clone()),
            catalogue: Mutex::default(),
            lease: Mutex::default(),
        });

        let mut changes = Vec::new();
        let mut places: Vec<Place> = (0..plan.nodes.len()).map(Place::Node).chain(plan.edges()).collect();
        for (position, fault) in plan.faults.iter().enumerate() {
            if let &Fault::Window { at, lasts, place, trouble } = fault {
                changes.extend([(at, position, true), (at + lasts, position, false)]);
                places.extend(place.node().filter(|_| trouble == Trouble::Twin).map(Place::Twin));
            }
        }
        changes.sort_by_key(|&(at, position, begins)| (at, position, !begins));

        let host = |place| SimHost {
            machine: Arc::new(Machine::new(around.clone(), place)),
            program: Rc::default(),
            starts_at: Duration::ZERO,
        };
        let mut hosts: BTreeMap<Place, SimHost> =
            places.into_iter().map(|place| (place, host(place))).collect();
        for edge in plan.edges() {
            hosts[&edge].machine.replace_store(hosts[&Place::Edge].machine.drive().store.clone());
        }
        for (place, host) in &hosts {
            let (machine, program) = (host.machine.clone(), host.program.clone());
            sim.host(place.to_string(), move || programs::boot(machine.clone(), program.borrow().clone()));
        }

        let callers =
            Incarnation::begin(&hosts.entry(Place::Clients).or_insert(host(Place::Clients)).machine);
        let clients = Rc::new(Clients::new(Arc::new(callers), plan, history));
        let (client_tasks, mut inbox) = mpsc::unbounded_channel();
        sim.client(Place::Clients.to_string(), async move {
            while let Some(client_task) = inbox.recv().await {
                tokio::task::spawn_local(client_task);
            }
            Ok(())
        });
        let (changes, open_client_tasks) = (changes.into(), Rc::default());
        Self {
            sim,
            around,
            hosts,
            changes,
            clients,
            client_tasks,
            open_client_tasks,
            victims: BTreeMap::new(),
            backup: None,
            closing: false,
        }
    }

    fn play(&mut self) {
        let around = self.around.clone();
        let Surroundings { plan, history, .. } = &*around;
        for run in 0..plan.runs.len() {
            self.send(async move |clients| clients.ask_for(run).await);
        }
        for task in 0..plan.tasks.len() {
            self.send(async move |clients| clients.own_task(task).await);
        }
        for reader in 0..plan.feed_readers.len() {
            let clients = self.clients.clone();
            let _ = self.client_tasks.send(Box::pin(async move { clients.follow_feed(reader).await }));
        }
        for &at in &plan.probes {
            self.send(async move |clients| clients.probe(at).await);
        }
        self.run_until(plan.calm_at() + plan.tick * 2, |_| false);
        self.run_until(SETTLE_TIME_MAX + plan.task_time_max(), Self::has_settled);
        self.run_until(AFTERMATH, |_| false);
        let open_runs = lock(&around.catalogue).open.len();
        history.record(Fact::Settled { clients_done: self.is_idle(), open_runs });
        for SimHost { machine, .. } in self.nodes() {
            history.record(Fact::Unreleased {
                place: machine.place,
                attempts: machine.drive().store.unreleased(),
            });
        }
        self.send(async |clients| clients.await_fleet().await);
        self.run_until(RETRY_TIME_MAX, Self::is_idle);
        self.run_until(STEP_TIME_MAX, |world| world.clients.have_read(lock(&around.catalogue).last_change));
        let last_notice = lock(&around.catalogue).last_notice.clone().filter(|_| plan.receiver.is_some());
        history.record(Fact::NoticesDue);
        self.run_until(NOTICE_TIME_MAX, |_| {
            last_notice.as_ref().is_none_or(|change| history.has_notified(change))
        });

        self.closing = true;
        self.nodes().for_each(SimHost::terminate);
        self.run_until(STEP_TIME_MAX, |world| world.nodes().all(|host| host.program.borrow().is_none()));
        self.hosts[&around.leader()].kill();
        self.step();
        self.send(async |clients| clients.audit().await);
        self.run_until(STEP_TIME_MAX, Self::is_idle);
    }

    fn send(&self, client_task: impl AsyncFnOnce(&Clients) + 'static) {
        let (clients, open) = (self.clients.clone(), self.open_client_tasks.clone());
        open.set(open.get() + 1);
        let _ = self.client_tasks.send(Box::pin(async move {
            client_task(&clients).await;
            open.set(open.get() - 1);
        }));
    }

    fn nodes(&self) -> impl Iterator<Item = &SimHost> {
        self.hosts.values().filter(|host| matches!(host.machine.place, Place::Node(_)))
    }

    fn is_idle(&self) -> bool {
        self.open_client_tasks.get() == 0
    }

    fn has_settled(&self) -> bool {
        self.is_idle()
            && lock(&self.around.catalogue).open.is_empty()
            && self.nodes().all(|host| host.is_ready() && host.machine.drive().store.unreleased() == 0)
    }

    fn run_until(&mut self, time_max: Duration, done: impl Fn(&Self) -> bool) {
        let deadline = self.sim.elapsed() + time_max;
        while self.sim.elapsed() < deadline && !done(self) {
            self.step();
        }
    }

    fn step(&mut self) {
        let now = self.sim.elapsed();
        self.around.history.advance_to(now);
        while let Some((_, position, begins)) = self.changes.pop_front_if(|change| change.0 <= now) {
            self.change(position, begins);
        }
        for (place, host) in &mut self.hosts {
            let rate = host.machine.trouble(|trouble| match trouble {
                Trouble::Throttle(bytes) => Some(bytes as f64),
                _ => None,
            });
            let allowance = rate.map(|rate| (rate * self.around.plan.tick.as_secs_f64()) as usize);
            self.around.network.throttle(*place, allowance);

            let died = host.program.borrow_mut().take_if(|program| program.is_over());
            if died.as_ref().is_some_and(|program| !program.ready.load(Relaxed)) {
                host.starts_at = now + RESTART_PAUSE;
            }
            let wanted = place.is_edge() || *place != Place::Clients && !self.closing;
            let starts =
                wanted && host.program.borrow().is_none() && now >= host.starts_at && host.should_run();
            if starts {
                self.around.history.record(Fact::Up(*place));
                host.program.replace(Some(Incarnation::begin(&host.machine)));
            }
            if starts || died.is_some() {
                // What a dead program's tasks log as they are dropped comes in no fixed order.
                log::into(None, || self.sim.bounce(place.to_string()));
            }
        }
        self.sim.step().expect("no host returns");
    }
}
