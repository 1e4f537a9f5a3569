//! priority/responsive, through the real core.

use super::*;

const RESPONSIVE: &str = "PriorityType=priority/responsive";

/// Teaches that user 1's jobs take 20 s and user 2's 1,000 s. User 3 then holds the one processor from 10,000 to 11,000.
const LESSONS: [Row; 3] = [[0, 20, 1, 3600, 1], [100, 1000, 1, 3600, 2], [10_000, 1000, 1, 3600, 3]];

fn starts_after_lessons(rows: &[Row], settings: &[&str], accounts: Option<&str>) -> Vec<u32> {
    let log = read(&swf(&[&LESSONS, rows].concat()));
    let settings: Vec<String> = [RESPONSIVE].iter().chain(settings).map(|&it| it.into()).collect();
    let cluster = Cluster::new(&Machine::Pool(1), &settings, accounts.map(Into::into)).unwrap();
    let schedule = replay(&log, &cluster, |_| {}).unwrap();
    schedule.waits(&log).skip(LESSONS.len()).map(|(job, wait)| job.submitted.0 as u32 + wait.0).collect()
}

#[test]
fn a_job_that_is_likely_to_be_short_goes_first() {
    let rows = [[10_001, 1000, 1, 3600, 2], [10_002, 20, 1, 3600, 1]];
    assert_eq!(starts_after_lessons(&rows, &[], None), [11_020, 11_000]);
    assert_eq!(starts_after_lessons(&rows, &["PriorityMaxAge=5"], None), [11_000, 12_000]);
}

#[test]
fn fair_share_counts_as_much_as_its_weight_says() {
    let rows = [[10_001, 1000, 1, 3600, 2], [10_002, 20, 1, 3600, 1]];
    let accounts = Some("User - 'user1':Fairshare=1\nUser - 'user2':Fairshare=100000\nUser - 'user3'");
    assert_eq!(starts_after_lessons(&rows, &["PriorityWeightFairshare=10"], accounts), [11_020, 11_000]);
    assert_eq!(starts_after_lessons(&rows, &["PriorityWeightFairshare=100000"], accounts), [11_000, 12_000]);
    assert_eq!(starts_after_lessons(&rows, &["PriorityWeightFairshare=100000"], None), [11_020, 11_000]);
}

#[test]
fn limits_hold_for_short_jobs_too() {
    let log = read(&swf(&[[0, 20, 1, 60, 1], [50, 20, 1, 60, 1], [50, 20, 1, 60, 1], [50, 500, 1, 3600, 2]]));
    let accounts = "User - 'user1':MaxJobs=1\nUser - 'user2'";
    let cluster = Cluster::new(&Machine::Pool(4), &[RESPONSIVE.into()], Some(accounts.into())).unwrap();
    let schedule = replay(&log, &cluster, |_| {}).unwrap();
    assert_eq!(schedule.waits(&log).map(|(_, wait)| wait.0).collect::<Vec<_>>(), [0, 0, 20, 0]);
}

#[test]
fn one_job_of_a_burst_is_tried_and_the_rest_follow_if_it_is_short() {
    let other = [10_001, 1000, 1, 3600, 2];
    let burst = [[10_002, 5, 1, 36_000, 4]; 50];
    let starts = starts_after_lessons(&[&[other], &burst[..]].concat(), &[], None);
    assert_eq!((starts[1], starts[2]), (11_000, 11_005));
    assert_eq!(starts_after_lessons(&[other, burst[0]], &[], None), [11_000, 12_000]);
}

#[test]
fn a_stream_of_short_jobs_cannot_starve_a_wide_one() {
    let stream = (0..400).map(|at| [2000 + at * 25, 60, 1, 100, 1]);
    let mut rows = vec![[0, 1000, 4, 1000, 2], [2030, 1000, 4, 1000, 2]];
    rows.extend(stream);
    let log = read(&swf(&rows));
    let wide = schedule(&log, 4, RESPONSIVE).waits(&log).filter(|(job, _)| job.cpus == 4).last().unwrap().1;
    // It is passed for 1.75 turnovers, and then the running jobs have to end.
    assert!((1750..=1850).contains(&wide.0), "{wide}");
}

#[test]
fn slowdown_falls_and_the_longest_wait_stays_near() {
    let log = read(&swf(&workload(1, 2000)));
    let [easy, ours] = [EASY, RESPONSIVE].map(|setting| Figures::of(&log, &schedule(&log, 32, setting)).all);
    assert_eq!(ours.jobs(), 2000);
    assert!(ours.slowdown() * 1.5 < easy.slowdown(), "{} against {}", ours.slowdown(), easy.slowdown());
    assert!(ours.longest() < easy.longest() * 1.5, "{} against {}", ours.longest(), easy.longest());
}

#[test]
fn no_run_time_is_seen_before_its_job_ends() {
    let mut rows = workload(2, 400);
    let (before, moment) = (waits(&rows, 24, RESPONSIVE), rows[200][0]);
    for (row, wait) in rows.iter_mut().zip(&before) {
        row[1] = if row[0] + wait + row[1] > moment { row[3] } else { row[1] };
    }
    let after = waits(&rows, 24, RESPONSIVE);
    assert_ne!(before, after);
    for ((row, before), after) in rows.iter().zip(before).zip(after) {
        assert!(before == after || row[0] + before.min(after) >= moment, "{row:?}");
    }
}
