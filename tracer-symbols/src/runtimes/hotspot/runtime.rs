//! Follows one JVM from its start, and lists the frames of its stacks.

use std::collections::HashMap;
use std::sync::Arc;

use tracer_common::runtimes::{RuntimeSettings, hotspot};
use tracer_format::schema::{CutReason, FrameKind, Name, Nanos};

use super::carriers;
use super::inlined::Loops;
use super::jvm::{Jvm, Known};
use super::machine::Instructions;
use super::structs::{Exports, Structs};
use super::survey::Survey;
use super::thread_names::ThreadNames;
use super::threads::Threads;
use super::unwind::{Activation, Bytecode, Unwinder};
use super::version::Version;
use super::vm::Vm;
use crate::runtimes::{Memory, NativeFrame, Place, Runtime, RuntimeFrame, Shown};
use crate::unwind::{Frame, Register, Rule, UserStack, Walked};

/// The loader may not have relocated the tables yet, so reading them is tried this often.
const MAX_ATTEMPTS: u32 = 4;
const RETRY_AFTER: Nanos = 20_000_000;
const MAX_SHOWN: usize = 4096;

pub(super) struct HotSpot {
    version: Version,
    exports: Exports,
    started: Option<Box<Started>>,
    /// The address of the number of Java threads, once that is known.
    thread_count: Option<u64>,
    failed_attempts: u32,
    next_attempt: Nanos,
    failure: Option<String>,
}

struct Started {
    vm: Arc<Vm>,
    known: Known,
    instructions: Instructions,
    loops: Loops,
    threads: Option<Threads>,
    survey: Option<Survey>,
    thread_names: Option<ThreadNames>,
    carriers: hotspot::Carriers,
    /// The time and the stack pointer of the stack that is being walked.
    stack: Option<(Nanos, u64)>,
    /// Its frames so far, by address, stack pointer and whether they were interrupted.
    walked: HashMap<(u64, Option<u64>, bool), Activation>,
}

impl HotSpot {
    pub(super) fn new(version: Version, exports: Exports) -> Self {
        Self {
            version,
            exports,
            started: None,
            thread_count: None,
            failed_attempts: 0,
            next_attempt: Nanos::MIN,
            failure: None,
        }
    }

    fn started(&mut self, memory: &mut dyn Memory) -> Option<&mut Started> {
        let times = memory.times();
        if self.started.is_none()
            && self.failed_attempts < MAX_ATTEMPTS
            && times.stack >= self.next_attempt
            && let Err(missing) = self.start(memory)
            // A process that has gone is no failure.
            && memory.read_now(&self.exports.0).is_some_and(|words| !words.contains(&None))
        {
            self.failed_attempts += 1;
            self.next_attempt = times.now + RETRY_AFTER * Nanos::from(self.failed_attempts - 1);
            let reason = format!("its {missing} is not as expected");
            self.failure =
                (self.failed_attempts == MAX_ATTEMPTS).then(|| self.version.refusal(&reason));
        }
        self.started.as_deref_mut()
    }

    /// Reads the JVM if it has started. The error names what could not be read.
    fn start(&mut self, memory: &mut dyn Memory) -> Result<(), &'static str> {
        // The interpreter and the code cache are complete before there is a second Java thread.
        let is_early = |count, memory: &mut dyn Memory| matches!(memory.get(count), Some(0..2i32));
        if self.thread_count.is_some_and(|count| is_early(count, memory)) {
            return Ok(());
        }
        let structs = Structs::read(self.exports, memory).ok_or("table of structures")?;
        let count = *self.thread_count.insert(structs.variable(&["Threads::_number_of_threads"])?);
        if is_early(count, memory) {
            return Ok(());
        }
        structs.is_unchanged(memory).then_some(()).ok_or("table of structures")?;
        let major = self.version.major;
        let vm = Arc::new(Vm::read(&structs, major, memory)?);
        self.started = Some(Box::new(Started {
            threads: Threads::new(&structs),
            thread_names: ThreadNames::new(&structs, &vm.offsets, major, memory),
            carriers: carriers::layout(&structs, &vm.offsets, major, memory).unwrap_or_default(),
            vm,
            known: Known::default(),
            instructions: Instructions::default(),
            loops: Loops::default(),
            survey: Survey::new(&structs),
            stack: None,
            walked: HashMap::new(),
        }));
        Ok(())
    }
}

impl Started {
    fn survey(&mut self, data: &[u64], memory: &mut dyn Memory) {
        self.known.begin_stack();
        if let (Some(survey), Some(threads)) = (&mut self.survey, &mut self.threads) {
            survey.run_if_due(&mut Jvm::new(&self.vm, &mut self.known, data, memory), threads);
        }
    }

    fn frames(
        &mut self,
        stack: &UserStack,
        native: &[NativeFrame],
        memory: &mut dyn Memory,
        shown: &mut Vec<Shown>,
    ) -> Result<(), CutReason> {
        let mut jvm = Jvm::new(&self.vm, &mut self.known, stack.runtime, memory);
        let methods =
            Vec::from_iter(self.walked.values().flat_map(methods_of).map(|(method, _)| method));
        jvm.prepare_methods(methods.iter().copied());
        jvm.prove_methods(&methods);
        for (index, frame) in native.iter().enumerate() {
            if shown.len() >= MAX_SHOWN {
                return Err(CutReason::TooDeep);
            }
            let Walked { ip, sp, interrupted, .. } = frame.walked;
            let Some(activation) = self.walked.get(&(ip, sp, interrupted)) else {
                shown.push(Shown::Native(index));
                continue;
            };
            let calls_jvm = native[..index].last().is_some_and(|it| it.place == Place::Own);
            if calls_jvm && !interrupted {
                shown.extend(self.vm.interpreter.request(ip).map(stub));
            }
            let Some(frames) = frames_of(activation, &mut jvm) else {
                shown.push(Shown::Native(index));
                return Err(CutReason::Runtime);
            };
            shown.extend(frames);
        }
        Ok(())
    }
}

impl Runtime for HotSpot {
    fn settings(&mut self, memory: &mut dyn Memory) -> Option<RuntimeSettings> {
        let started = self.started(memory)?;
        started.survey(&[], memory);
        let unloaded_classes = started.vm.unloaded_classes.unwrap_or(0);
        let layout = hotspot::Layout { unloaded_classes, carriers: started.carriers };
        Some(RuntimeSettings::new(hotspot::KIND, &layout))
    }

    fn rule(&mut self, frame: &Frame, place: Place, memory: &mut dyn Memory) -> Option<Rule> {
        if place != Place::Generated {
            return None;
        }
        let Started { vm, known, instructions, loops, stack, walked, .. } = self.started(memory)?;
        if !vm.is_code(frame.ip) {
            return None;
        }
        let this_stack = Some((memory.times().stack, frame.stack.sp()));
        let is_first = std::mem::replace(stack, this_stack) != this_stack;
        if is_first {
            walked.clear();
            known.begin_stack();
        }
        let mut jvm = Jvm::new(vm, known, frame.stack.runtime, memory);
        if is_first {
            jvm.check_blobs(frame.stack.bytes);
        }
        let (activation, layout) = Unwinder { jvm, instructions, loops }.step(frame);
        walked.insert((frame.ip, frame.get(Register::SP), frame.interrupted), activation);
        Some(layout.map_or_else(Rule::Stop, Rule::Inferred))
    }

    fn frames(
        &mut self,
        stack: &UserStack,
        native: &[NativeFrame],
        memory: &mut dyn Memory,
        shown: &mut Vec<Shown>,
    ) -> Result<(), CutReason> {
        let Some(started) = &mut self.started else {
            shown.extend((0..native.len()).map(Shown::Native));
            self.started(memory);
            let lacks_java = native.iter().any(|frame| frame.place == Place::Generated);
            return if lacks_java { Err(CutReason::Runtime) } else { Ok(()) };
        };
        let result = started.frames(stack, native, memory, shown);
        started.stack = None;
        started.walked.clear();
        started.survey(stack.runtime, memory);
        result
    }

    fn thread_name(&mut self, tid: u32, memory: &mut dyn Memory) -> Option<String> {
        let Started { thread_names, threads, .. } = self.started(memory)?;
        thread_names.as_mut()?.name(threads.as_mut()?, tid, memory)
    }

    fn take_failure(&mut self) -> Option<String> {
        self.failure.take()
    }
}

/// Returns the address of each method of a frame, with its bytecode index if it is compiled.
fn methods_of(activation: &Activation) -> Vec<(u64, Option<u16>)> {
    match activation {
        Activation::Interpreted(slots, _) => vec![(slots.method, None)],
        Activation::Compiled(blob, position) => {
            blob.nmethod().map(|nmethod| position.methods(nmethod)).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

/// Returns what is shown of a frame, innermost first, or `None` if any of it has no name.
fn frames_of(activation: &Activation, jvm: &mut Jvm) -> Option<Vec<Shown>> {
    match activation {
        Activation::Interpreted(slots, bytecode) => {
            let (method, saved) = jvm.interpreted(*slots)?;
            let bci = match bytecode {
                Bytecode::Saved => Some(saved),
                Bytecode::InRegister(bcp) => bcp
                    .filter(|bcp| method.code.contains(bcp))
                    .map(|bcp| (bcp - method.code.start) as u16),
            };
            Some(vec![Shown::Runtime(method.frame(bci))])
        }
        Activation::Compiled(..) => {
            let frame = |(method, bci)| Some(Shown::Runtime(jvm.method(method)?.frame(bci)));
            methods_of(activation).into_iter().map(frame).collect()
        }
        Activation::Stub(name) => Some(vec![stub(name)]),
        Activation::Hidden => Some(Vec::new()),
        Activation::Unknown => None,
    }
}

fn stub(name: &Name) -> Shown {
    let function = name.clone();
    Shown::Runtime(RuntimeFrame { kind: FrameKind::User, function, file: None, line: None })
}
