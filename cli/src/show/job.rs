//! Jobs as tables.

use std::io;

use retake_proto::{Attempt, Error, Job, job_spec::Body};

use super::{print, print_fields, print_table, text};

/// How much of an input or an output is shown. `--json` has it all.
const PAYLOAD_WIDTH: usize = 500;

pub fn print_list(jobs: &[Job]) -> io::Result<()> {
    let row = |job: &Job| {
        let (attempts, created) = (job.attempt_count.to_string(), text::time(job.create_time));
        [text::line(&job.id), job.state().to_string(), attempts, created, text::short(&job.message, 80)]
    };
    let header = ["ID", "STATE", "ATTEMPTS", "CREATED", "MESSAGE"].map(String::from);
    print_table([header].into_iter().chain(jobs.iter().map(row)))
}

pub fn print_details(job: &Job) -> io::Result<()> {
    print_fields(fields(job))?;
    if job.attempts.is_empty() {
        return Ok(());
    }
    print("")?;
    let header = ["ATTEMPT", "STARTED", "TOOK", "WORKER", "OUTCOME", "ERROR"].map(String::from);
    print_table([header].into_iter().chain(job.attempts.iter().map(attempt_row)))
}

fn fields(job: &Job) -> Vec<(&'static str, String)> {
    let spec = job.spec.clone().unwrap_or_default();
    let labels: Vec<_> = spec.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    vec![
        ("Id", job.id.clone()),
        ("State", job.state().to_string()),
        ("Message", job.message.clone()),
        match &spec.body {
            Some(Body::Handler(name)) => ("Handler", name.clone()),
            Some(Body::PlaybookName(name)) => ("Playbook", name.clone()),
            _ => ("Playbook", "given as text".into()),
        },
        ("Step", job.step.clone()),
        ("Progress", job.progress.map(|share| format!("{:.0}%", share * 100.0)).unwrap_or_default()),
        ("Queue", spec.queue_or_default().into()),
        ("Group", spec.group.clone()),
        ("Priority", if spec.priority == 0 { String::new() } else { spec.priority.to_string() }),
        ("Labels", labels.join("\n")),
        ("Parent", job.parent_id.clone()),
        ("Trace", if job.trace_url.is_empty() { &job.trace_id } else { &job.trace_url }.clone()),
        ("Scheduled for", text::time(job.scheduled_time)),
        ("Created", text::time(job.create_time)),
        ("Due", text::time(job.due_time)),
        ("Ended", text::time(job.end_time)),
        ("Input", text::short(spec.input.trim(), PAYLOAD_WIDTH)),
        ("Output", text::short(job.output.trim(), PAYLOAD_WIDTH)),
        ("Error", error(job.error.as_ref())),
        ("Details", job.error.as_ref().map(|error| error.details.clone()).unwrap_or_default()),
    ]
}

fn attempt_row(attempt: &Attempt) -> [String; 6] {
    [
        attempt.number.to_string(),
        text::time(attempt.start_time),
        took(attempt),
        text::line(&attempt.worker),
        attempt.outcome().name().into(),
        text::short(&error(attempt.error.as_ref()), 80),
    ]
}

/// Empty while the attempt is open.
pub fn took(attempt: &Attempt) -> String {
    let span = text::instant(attempt.start_time).zip(text::instant(attempt.end_time));
    span.map(|(start, end)| text::duration(end.duration_since(start).unwrap_or_default())).unwrap_or_default()
}

fn error(error: Option<&Error>) -> String {
    error.map(|error| format!("{}: {}", error.r#type, error.message)).unwrap_or_default()
}
