//! Gives a body's spans their parent, and its log lines their job.

use opentelemetry::{
    Context,
    context::FutureExt,
    trace::{SpanContext, TraceContextExt},
};
use retake_proto::{Assignment, traceparent};
use tracing::{Instrument, field::display};

pub(crate) fn observed<T>(assignment: &Assignment, body: impl Future<Output = T>) -> impl Future<Output = T> {
    let attempt = traceparent::parse(&assignment.traceparent);
    let trace_id = attempt.as_ref().filter(|it| it.is_sampled()).map(SpanContext::trace_id).map(display);
    let context = attempt.map_or_else(Context::new, |attempt| Context::new().with_remote_span_context(attempt));
    let _parent = context.clone().attach();
    // At the highest level, so that no filter lets a line through without it.
    let span = tracing::error_span!("run", job = %assignment.job_id, attempt = assignment.attempt, trace_id);
    body.instrument(span).with_context(context)
}
