//! The console's routes, and the gRPC method whose scopes each one has.

use axum::{
    extract::Request,
    http::{Method, header},
    response::Redirect,
};

/// Routes that need no token, and show no job's data. One that ends in `/` stands for all below it.
const ENTRANCES: [&str; 3] = ["/sign-in", "/sign-out", "/assets/"];

/// Of the methods that a route calls, the one that the fewest scopes may use.
const ROUTES: [(&str, &str); 19] = [
    ("/", "QueueService/ListQueues"),
    ("/queues/", "QueueService/GetQueue"),
    ("/jobs", "JobService/ListJobs"),
    ("/jobs/", "JobService/ListJobs"),
    ("/failures", "JobService/ListFailures"),
    ("/schedules", "ScheduleService/ListSchedules"),
    ("/submit", "JobService/SubmitJob"),
    ("/bulk", "JobService/ChangeJobs"),
    ("/new-schedule", "ScheduleService/PutSchedule"),
    ("/actions/cancel", "JobService/CancelJob"),
    ("/actions/retry", "JobService/RetryJob"),
    ("/actions/skip", "JobService/SkipStep"),
    ("/actions/run-now", "JobService/RunJobNow"),
    ("/actions/delete", "JobService/DeleteJob"),
    ("/actions/pause-queue", "QueueService/UpdateQueue"),
    ("/actions/update-queue", "QueueService/UpdateQueue"),
    ("/actions/pause-schedule", "ScheduleService/PauseSchedule"),
    ("/actions/resume-schedule", "ScheduleService/ResumeSchedule"),
    ("/actions/delete-schedule", "ScheduleService/DeleteSchedule"),
];

pub fn is_entrance(path: &str) -> bool {
    ENTRANCES.iter().any(|route| covers(route, path))
}

pub fn method_of(path: &str) -> Option<&'static str> {
    ROUTES.iter().find(|(route, _)| covers(route, path)).map(|&(_, method)| method)
}

/// Whether a person is behind the request, who would rather sign in than be refused.
pub fn is_browsed(request: &Request) -> bool {
    let accepted = request.headers().get(header::ACCEPT).and_then(|accepted| accepted.to_str().ok());
    method_of(request.uri().path()).is_some() && accepted.is_some_and(|accepted| accepted.contains("text/html"))
}

/// Signing in leads back to a page, but cannot send a form again.
pub fn to_sign_in(request: &Request) -> Redirect {
    let page = request.uri().path_and_query().filter(|_| request.method() == Method::GET);
    let next: String = form_urlencoded::byte_serialize(page.map_or("/", |page| page.as_str()).as_bytes()).collect();
    Redirect::to(&format!("/sign-in?next={next}"))
}

fn covers(route: &str, path: &str) -> bool {
    route == path || (route != "/" && route.ends_with('/') && path.starts_with(route))
}
