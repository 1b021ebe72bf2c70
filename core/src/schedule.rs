//! The scheduler: a state machine with no I/O and no clock.
//!
//! Tell it how steps ended, in any order, and it says what starts next and what each step reads.
//! The order changes when things happen, never what happens; so a resume simply tells it again.

use std::collections::VecDeque;

use crate::run::{InputRole, Outcome};
use crate::workflow::{Checked, Link, OnError, Product, ReadSource, Timing, Trigger};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    Start(Start),
    /// No edge into the node fired in this pass.
    Skip {
        node: usize,
    },
    /// The node would run more often than `max_iterations` allows, which ends the run.
    OverLimit {
        node: usize,
        pass: u32,
        depth: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub node: usize,
    /// Counts this node's executions from 1.
    pub pass: u32,
    /// How long a chain of steps leads to it. This orders steps in a way that timing has no part in.
    pub depth: u32,
    /// One for each of the node's reads.
    pub supplies: Vec<Supply>,
    /// For a loop's head on a later pass: its own last output, then whatever sent it back. Also any request for changes that led here.
    pub feedback: Vec<Made>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Outside,
    Made(Made),
    Absent(Absence),
}

/// Something that a step of this run produced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Made {
    pub node: usize,
    pub pass: u32,
    pub product: Product,
    pub role: InputRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    Skipped,
    Failed,
    /// Its error, or a request for changes, was wanted.
    Succeeded,
    SentBack,
    NotYetRun,
}

/// How a step ended, when that does not end the run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ended {
    /// With the routed triggers that its reply chose.
    Succeeded(Vec<Trigger>),
    Failed,
    ChangesRequested,
}

impl Ended {
    pub fn of(outcome: &Outcome) -> Option<Self> {
        match outcome {
            Outcome::Succeeded(result) => {
                Some(Self::Succeeded(result.accepted.route.iter().map(|when| Trigger::named(when)).collect()))
            }
            Outcome::SoftFailed { .. } => Some(Self::Failed),
            Outcome::ChangesRequested { .. } => Some(Self::ChangesRequested),
            Outcome::Failed { .. } => None,
        }
    }
}

/// Where a node or a loop's end stands in the current pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// `cleared` counts its waits that are over.
    Waiting {
        cleared: usize,
    },
    Running,
    Skipped,
    Produced(Product),
    /// A loop that has made its last pass.
    Over,
}

impl Phase {
    fn is_settled(self) -> bool {
        !matches!(self, Self::Waiting { .. } | Self::Running)
    }
}

/// What outlasts a pass.
#[derive(Clone, Default)]
struct History {
    passes: u32,
    /// The passes that count against `max_iterations`: those since a person last asked for changes.
    counted: u32,
    newest_output: Option<u32>,
    /// The pass of its newest error or request for changes.
    newest_other: Option<u32>,
    /// Set on a head that a back link has fired, until it starts.
    sent_back: Option<Vec<Made>>,
    /// Whether its last execution led to `END`, or to nothing.
    ends_branch: bool,
}

pub struct Schedule<'a> {
    graph: &'a Checked,
    phases: Vec<Phase>,
    /// By stage. Each is greater than those of the stages that it waited for.
    depths: Vec<u32>,
    fired: Vec<bool>,
    history: Vec<History>,
    /// Stages whose waits may be over.
    to_check: VecDeque<usize>,
}

impl<'a> Schedule<'a> {
    pub fn new(graph: &'a Checked) -> Self {
        Self {
            graph,
            phases: vec![Phase::Waiting { cleared: 0 }; graph.wiring.waits.len()],
            depths: vec![0; graph.wiring.waits.len()],
            fired: graph.topology.links.iter().map(|link| link.from.is_none()).collect(),
            history: vec![History::default(); graph.workflow.nodes.len()],
            to_check: (0..graph.workflow.nodes.len()).collect(),
        }
    }

    /// The next thing that can happen now. `None` means: wait for a step to end, or the run is over.
    pub fn next_move(&mut self) -> Option<Move> {
        while let Some(stage) = self.to_check.pop_front() {
            if let Some(decision) = self.check(stage) {
                return Some(decision);
            }
        }
        None
    }

    /// Records how a started node ended, and fires its links.
    pub fn settle(&mut self, node: usize, ended: &Ended) {
        let topology = &self.graph.topology;
        let outgoing = &topology.outgoing[node];
        let limit = self.graph.workflow.guards.iterations();
        let on_error = self.graph.workflow.nodes[node].on_error;
        let is_chosen = |&link: &usize| match (&topology.links[link].trigger, ended) {
            (Trigger::Always, Ended::Succeeded(_)) => true,
            (Trigger::Always, Ended::Failed) => on_error == OnError::Continue,
            (Trigger::Failed, ended) => *ended == Ended::Failed,
            (Trigger::Changes, ended) => *ended == Ended::ChangesRequested,
            (trigger, Ended::Succeeded(route)) => trigger.is_routed() && route.contains(trigger),
            (_, Ended::Failed | Ended::ChangesRequested) => false,
        };
        let mut firing: Vec<usize> = outgoing.iter().copied().filter(is_chosen).collect();
        let is_spent = |&link: &usize| {
            let link = &topology.links[link];
            link.to.is_some_and(|to| self.history[to].counted >= limit)
                && link.trigger != Trigger::Changes
                && !link
                    .back_of
                    .is_some_and(|index| self.reworking_gates(index).any(|gate| topology.downstream(&[gate])[node]))
        };
        let instead: Vec<usize> =
            outgoing.iter().copied().filter(|&link| topology.links[link].trigger == Trigger::Exhausted).collect();
        if !instead.is_empty() && firing.iter().any(is_spent) {
            firing.retain(|link| !is_spent(link));
            firing.extend(instead);
        }
        for &link in &firing {
            self.fired[link] = true;
        }

        let history = &mut self.history[node];
        history.ends_branch = firing.is_empty() || firing.iter().any(|&link| topology.links[link].to.is_none());
        let (newest, product) = match ended {
            Ended::Succeeded(_) => (&mut history.newest_output, Product::Output),
            Ended::Failed => (&mut history.newest_other, Product::Error),
            Ended::ChangesRequested => (&mut history.newest_other, Product::Changes),
        };
        *newest = Some(history.passes);
        self.conclude(node, Phase::Produced(product));
    }

    /// Once everything has settled: each node that ended the graph, with its pass.
    pub fn last_steps(&self) -> Option<Vec<(usize, u32)>> {
        let ended = self
            .history
            .iter()
            .enumerate()
            .filter(|(node, history)| history.ends_branch && self.phases[*node] != Phase::Skipped);
        self.phases
            .iter()
            .all(|phase| phase.is_settled())
            .then(|| ended.map(|(node, history)| (node, history.passes)).collect())
    }

    /// Whether a loop round this node is already bound to go round again, which drops this pass's exits.
    pub fn is_sent_back(&self, node: usize) -> bool {
        let topology = &self.graph.topology;
        let is_fired_back = |index: usize| {
            topology.incoming[topology.loops[index].head]
                .iter()
                .any(|&link| self.fired[link] && topology.links[link].back_of == Some(index))
        };
        topology.enclosing(topology.loop_of[node]).any(is_fired_back)
    }

    /// The nodes that a settled node's links fired. `None` if one of them would pass `max_iterations`.
    pub fn fired_by(&self, node: usize) -> Option<Vec<usize>> {
        let topology = &self.graph.topology;
        let limit = self.graph.workflow.guards.iterations();
        let fired = topology.outgoing[node].iter().filter(|&&link| self.fired[link]).map(|&link| &topology.links[link]);
        let is_reworked = |link: &Link| {
            link.trigger == Trigger::Changes
                || link.back_of.is_some_and(|index| self.reworking_gates(index).next().is_some())
        };
        fired
            .filter_map(|link| link.to.map(|to| (self.history[to].counted < limit || is_reworked(link)).then_some(to)))
            .collect()
    }

    /// Whether the node may yet begin a pass.
    pub fn may_start(&self, node: usize) -> bool {
        let topology = &self.graph.topology;
        match topology.enclosing(topology.loop_of[node]).last() {
            Some(outermost) => !self.phases[self.history.len() + outermost].is_settled(),
            None => matches!(self.phases[node], Phase::Waiting { .. }),
        }
    }

    /// The gates of a loop that have asked for changes in this pass.
    fn reworking_gates(&self, index: usize) -> impl Iterator<Item = usize> {
        self.graph.topology.loops[index]
            .members
            .ones()
            .filter(|&member| self.phases[member] == Phase::Produced(Product::Changes))
    }

    fn conclude(&mut self, stage: usize, phase: Phase) {
        self.phases[stage] = phase;
        self.to_check.extend(&self.graph.wiring.waiters[stage]);
    }

    fn check(&mut self, stage: usize) -> Option<Move> {
        let Phase::Waiting { cleared: before } = self.phases[stage] else { return None };
        let waits = &self.graph.wiring.waits[stage];
        let cleared =
            before + waits.stages[before..].iter().take_while(|&&awaited| self.phases[awaited].is_settled()).count();
        self.phases[stage] = Phase::Waiting { cleared };
        if cleared < waits.deciding {
            return None;
        }
        if let Some(index) = stage.checked_sub(self.history.len()) {
            self.deepen(stage, &waits.stages);
            self.end_pass(index);
            return None;
        }
        // A node that will not run does not wait for what it would have read.
        let is_fired = || self.graph.topology.forward_into(stage).any(|link| self.fired[link]);
        if before <= waits.deciding && self.history[stage].sent_back.is_none() && !is_fired() {
            self.deepen(stage, &waits.stages[..waits.deciding]);
            self.conclude(stage, Phase::Skipped);
            return Some(Move::Skip { node: stage });
        }
        (cleared == waits.stages.len()).then(|| self.start(stage))
    }

    fn deepen(&mut self, stage: usize, awaited: &[usize]) {
        self.depths[stage] = 1 + awaited.iter().map(|&other| self.depths[other]).fold(self.depths[stage], u32::max);
    }

    fn start(&mut self, node: usize) -> Move {
        self.deepen(node, &self.graph.wiring.waits[node].stages);
        let depth = self.depths[node];
        let supplies = self.graph.wiring.reads[node].iter().map(|read| self.supply(read.source)).collect();
        self.phases[node] = Phase::Running;
        let history = &mut self.history[node];
        history.passes += 1;
        history.counted += 1;
        let pass = history.passes;
        let mut feedback = history.sent_back.take().unwrap_or_default();
        if history.counted > self.graph.workflow.guards.iterations() {
            return Move::OverLimit { node, pass, depth };
        }
        let topology = &self.graph.topology;
        let fired = topology.forward_into(node).filter(|&link| self.fired[link]).map(|link| &topology.links[link]);
        let gates = fired.filter(|link| link.trigger == Trigger::Changes && link.feedback).filter_map(|link| link.from);
        feedback.extend(gates.map(|gate| Made {
            node: gate,
            pass: self.history[gate].passes,
            product: Product::Changes,
            role: InputRole::Feedback,
        }));
        Move::Start(Start { node, pass, depth, supplies, feedback })
    }

    fn supply(&self, source: ReadSource) -> Supply {
        let ReadSource::Node { producer, product, timing } = source else { return Supply::Outside };
        let history = &self.history[producer];
        let newest = if product.principal() == Product::Output { history.newest_output } else { history.newest_other };
        let made = |pass, role| Supply::Made(Made { node: producer, pass, product, role });
        match (self.phases[producer], newest) {
            (Phase::Produced(fresh), Some(pass)) if fresh == product.principal() => made(pass, InputRole::Current),
            (_, Some(pass)) if timing != Timing::Upstream => made(pass, InputRole::Earlier),
            (Phase::Skipped, _) => Supply::Absent(Absence::Skipped),
            (Phase::Produced(Product::Error), _) => Supply::Absent(Absence::Failed),
            (Phase::Produced(Product::Changes), _) => Supply::Absent(Absence::SentBack),
            (Phase::Produced(_), _) => Supply::Absent(Absence::Succeeded),
            _ => Supply::Absent(Absence::NotYetRun),
        }
    }

    /// Nothing in the loop can still run. It goes round again if a back link fired, and ends otherwise.
    fn end_pass(&mut self, index: usize) {
        let topology = &self.graph.topology;
        let node_count = self.history.len();
        let this = &topology.loops[index];
        let is_fired_back = |&&link: &&usize| self.fired[link] && topology.links[link].back_of == Some(index);
        let back: Vec<_> =
            topology.incoming[this.head].iter().filter(is_fired_back).map(|&link| &topology.links[link]).collect();
        if back.is_empty() {
            return self.conclude(node_count + index, Phase::Over);
        }

        let senders = back.iter().filter(|link| link.feedback).filter_map(|link| match self.phases[link.from?] {
            Phase::Produced(product) => {
                let node = link.from?;
                Some(Made { node, pass: self.history[node].passes, product, role: InputRole::Feedback })
            }
            _ => None,
        });
        let own = self.history[this.head].newest_output.filter(|_| back.iter().any(|link| link.feedback));
        let own =
            own.map(|pass| Made { node: this.head, pass, product: Product::Output, role: InputRole::OwnLastOutput });
        self.history[this.head].sent_back = Some(own.into_iter().chain(senders).collect());

        self.depths[this.head] = self.depths[node_count + index];

        // Only this loop's counts restart. Doing it to a loop that runs beside it would depend on timing.
        if self.reworking_gates(index).next().is_some() {
            for member in this.members.ones() {
                self.history[member].counted = 0;
            }
        }

        // Unfiring drops this pass's exits, and spends the links that came from outside.
        for member in this.members.ones() {
            for &link in topology.incoming[member].iter().chain(&topology.outgoing[member]) {
                self.fired[link] = false;
            }
            self.phases[member] = Phase::Waiting { cleared: 0 };
            if let Some(inner) = topology.loop_of[member] {
                self.phases[node_count + inner] = Phase::Waiting { cleared: 0 };
            }
            self.to_check.push_back(member);
        }
        self.phases[node_count + index] = Phase::Waiting { cleared: 0 };
    }
}

#[cfg(test)]
mod tests;
