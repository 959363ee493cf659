//! Beginning and ending a plan's faults.

use std::sync::Arc;
use std::time::Duration;

use super::incarnation::Incarnation;
use super::network::Fate;
use super::{SimHost, World};
use crate::history::Fact;
use crate::lock;
use crate::plan::{Fault, Place, Seam, Trouble};

impl World {
    pub(super) fn change(&mut self, position: usize, begins: bool) {
        let Fault::Window { at, lasts, place, trouble } = self.around.plan.faults[position] else { return };
        self.around.history.record(if begins {
            Fact::Began(place, trouble)
        } else {
            Fact::Lifted(place, trouble)
        });
        if begins {
            self.victims.insert(position, self.victims_of(place, trouble));
        }
        for victim in &self.victims[&position] {
            let host = &self.hosts[victim];
            if begins {
                lock(&host.machine.troubles).insert(position, (trouble, at + lasts));
            } else {
                lock(&host.machine.troubles).remove(&position);
            }
            self.strike(host, trouble, begins);
        }
        if trouble == Trouble::Restore {
            self.back_up_or_restore();
        }
    }

    fn victims_of(&self, place: Place, trouble: Trouble) -> Vec<Place> {
        match place {
            Place::Edge if trouble.meets_every_edge() => self.around.plan.edges().collect(),
            Place::Edge => vec![self.around.leader()],
            Place::Node(node) if trouble == Trouble::Twin => vec![Place::Twin(node)],
            place => vec![place],
        }
    }

    fn strike(&self, host: &SimHost, trouble: Trouble, begins: bool) {
        let (place, network, edges) = (host.machine.place, &self.around.network, self.around.plan.edges());
        match (trouble, begins) {
            (Trouble::Delay(_) | Trouble::Partition | Trouble::OneWay { .. } | Trouble::Hold, _) => {
                edges.for_each(|edge| self.shape_route(place, edge));
            }
            (Trouble::Freeze, _) => {
                let diallers = self.hosts.keys().filter(|dialler| !dialler.is_edge());
                diallers.for_each(|dialler| self.shape_route(*dialler, place));
            }
            (Trouble::Reset, true) => network.sever(place, Fate::Reset, Fate::Reset),
            (Trouble::HalfOpen { edge_knows: true }, true) => network.sever(place, Fate::Silent, Fate::Reset),
            (Trouble::HalfOpen { edge_knows: false }, true) => {
                network.sever(place, Fate::Reset, Fate::Silent)
            }
            (Trouble::LateFrames, true) => network.sever(place, Fate::Reset, Fate::Late),
            (Trouble::LateFrames, false) => network.deliver_late(place),
            // A crash whose seam never came happens at the last moment.
            (Trouble::Crash(Seam::Anywhere), true) | (Trouble::Crash(_), false) => host.kill(),
            (Trouble::PowerLoss, true) => {
                network.silence_peers_of(place);
                host.kill();
            }
            (Trouble::EmptyStore, true) => {
                host.kill();
                host.machine.replace_drive();
            }
            (Trouble::Restart | Trouble::NewSetup, true) => host.terminate(),
            (Trouble::Removed, _) => edges.for_each(|edge| self.hosts[&edge].terminate()),
            (Trouble::Pause(time), true) => host.with_program(|program| program.pause_for(time)),
            (Trouble::Twin | Trouble::Restore, false) => host.kill(),
            (Trouble::LeaseExpires, true) => lock(&self.around.lease).expires_at = Duration::ZERO,
            (Trouble::Kill, true) => host.with_program(Incarnation::kill_a_process),
            _ => {}
        }
    }

    /// A plan has one restore at most.
    fn back_up_or_restore(&mut self) {
        let Some((backup, epoch)) = self.backup.take() else {
            let backup = self.hosts[&Place::Edge].machine.drive().store.back_up();
            self.backup = Some((backup, lock(&self.around.lease).epoch));
            return;
        };
        backup.take_over(&self.around);
        let backup = Arc::new(backup);
        self.around.plan.edges().for_each(|edge| self.hosts[&edge].machine.replace_store(backup.clone()));
        let mut lease = lock(&self.around.lease);
        (lease.epoch, lease.expires_at) = (epoch, Duration::ZERO);
    }

    /// Makes the route between a machine and an edge what all their troubles together call for.
    fn shape_route(&self, dialler: Place, edge: Place) {
        let troubles = [dialler, edge].map(|place| lock(&self.hosts[&place].machine.troubles).clone());
        let [here, edge] = [dialler, edge].map(|place| self.sim.lookup(place.to_string()));
        self.sim.release(here, edge);
        self.sim.set_link_latency(here, edge, Duration::ZERO);
        self.sim.set_link_max_message_latency(here, edge, self.around.plan.tick * 2);
        for (_, (trouble, _)) in troubles.into_iter().flatten() {
            match trouble {
                Trouble::Delay(latency) => self.sim.set_link_latency(here, edge, latency),
                Trouble::Hold | Trouble::Freeze => self.sim.hold(here, edge),
                Trouble::Partition => self.sim.partition(here, edge),
                Trouble::OneWay { to_edge: true } => self.sim.partition_oneway(here, edge),
                Trouble::OneWay { to_edge: false } => self.sim.partition_oneway(edge, here),
                _ => {}
            }
        }
    }
}
