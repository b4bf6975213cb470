//! Spans for the steps that begin and end in one assignment. Those that suspend the job are the orchestrator's to draw.

use std::time::SystemTime;

use opentelemetry::{
    Context, KeyValue, global,
    trace::{Status, TraceContextExt, Tracer},
};
use retake_playbook::{Action, Machine};

/// In one assignment, so that a long loop does not flood its trace.
const MOST_SPANS: usize = 1_000;

pub(super) struct StepSpans {
    left: usize,
}

impl StepSpans {
    pub fn new() -> Self {
        let is_sampled = Context::map_current(|current| current.span().span_context().is_sampled());
        Self { left: if is_sampled { MOST_SPANS } else { 0 } }
    }

    /// Advances the machine, and gives the span of the step that this began, if it gets one.
    pub fn advance(&mut self, machine: &mut Machine) -> (Action, StepSpan) {
        let now = SystemTime::now();
        let step =
            machine.entering().filter(|_| self.left > 0).map(|it| (format!("step {}", it.id), it.line, it.is_block()));
        let action = machine.advance(now);
        let span = step
            .filter(|(.., is_block)| machine.raised().is_some() || !(*is_block || matches!(action, Action::Report(_))));
        let context = span.map(|(name, line, _)| {
            self.left -= 1;
            let tracer = global::tracer("retake");
            let line = KeyValue::new("retake.step.line", line as i64);
            Context::current_with_span(
                tracer.span_builder(name).with_start_time(now).with_attributes([line]).start(&tracer),
            )
        });
        (action, StepSpan(context))
    }
}

/// Ends when it is dropped, if not before.
pub(super) struct StepSpan(Option<Context>);

impl StepSpan {
    /// What the step's effect runs in.
    pub fn context(&self) -> Context {
        self.0.clone().unwrap_or_else(Context::current)
    }

    /// The error's message may quote an input, so it stays out.
    pub fn end(self, machine: &Machine) {
        let Some(context) = self.0 else { return };
        let span = context.span();
        if let Some(fault) = machine.raised() {
            span.set_status(Status::error(fault.kind.clone()));
            span.set_attribute(KeyValue::new("error.type", fault.kind.clone()));
        }
        span.end();
    }
}
