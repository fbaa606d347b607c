//! Two agents over a bad wire, and one agent against hand-made packets.

use std::iter;

use pollwire_pmd::ib::{
    Agent, Event, Fault, Header, Message, Method, Peer, Reply, Route, TransferError,
};
use pollwire_pmd::{Duration, Instant};
use proptest::prelude::*;

const LIMIT: u32 = 100_000;
const TIMEOUT: Duration = Duration::from_secs(1);
const START: Instant = Instant::ZERO;

const DATA: u8 = 1;
const ACK: u8 = 2;
const STOP: u8 = 3;
const ABORT: u8 = 4;
const FIRST: u8 = 2;
const LAST: u8 = 4;

fn peer(lid: u16) -> Peer {
    Peer::general_services(Route { lid, ..Route::default() }, 0)
}

fn message(method: Method, len: usize) -> Message {
    let header = Header { method, attribute: 0x35, ..Header::default() };
    Message { header, data: (0..len).map(|at| (at % 251) as u8 ^ method.0).collect() }
}

/// The fields of an RMPP header: type, flags, status, segment, and length or window.
type Fields = (u8, u8, u8, u32, u32);

fn fields(mad: &[u8]) -> Fields {
    let word = |at: usize| u32::from_be_bytes(mad[at..at + 4].try_into().unwrap());
    (mad[25], mad[26] & 6, mad[27], word(28), word(32))
}

/// An agent that has sent one request, and a test that plays the other side.
struct Conversation {
    agent: Agent,
    method: Method,
}

impl Conversation {
    fn start(method: Method, len: usize) -> Self {
        let mut agent = Agent::new(LIMIT);
        agent.send(peer(1), message(method, len), Reply::Expected, TIMEOUT, START);
        Self { agent, method }
    }

    fn awaiting_table() -> Self {
        let mut conversation = Self::start(Method::GET_TABLE, 64);
        assert_eq!(conversation.sent(), [(0, 0, 0, 0, 0)]);
        conversation
    }

    fn packet(&self, (kind, flags, status, segment, length): Fields) -> [u8; 256] {
        let mut mad = [0x5a; 256];
        mad[..56].fill(0);
        mad[..4].copy_from_slice(&[1, 3, 2, self.method.0 | 0x80]);
        // The kernel's half of the transaction id, and then ours.
        mad[8..16].copy_from_slice(&0xabcd_0000_0001_u64.to_be_bytes());
        mad[24..28].copy_from_slice(&[1, kind, flags | 1, status]);
        mad[28..32].copy_from_slice(&segment.to_be_bytes());
        mad[32..36].copy_from_slice(&length.to_be_bytes());
        mad
    }

    fn say(&mut self, packet: Fields) -> Vec<Fields> {
        self.agent.receive(peer(1), &self.packet(packet), START);
        self.sent()
    }

    fn at(&mut self, millis: i64) -> Vec<Fields> {
        self.agent.expire(Instant::from_millis(millis));
        self.sent()
    }

    fn sent(&mut self) -> Vec<Fields> {
        let datagrams = iter::from_fn(|| self.agent.next_datagram());
        let checked = datagrams.inspect(|datagram| assert_eq!(datagram.mad[3], self.method.0));
        checked.map(|datagram| fields(&datagram.mad)).collect()
    }

    fn event(&mut self) -> Option<Event> {
        self.agent.next_event().map(|(_, event)| event)
    }
}

fn abandoned(fault: Fault) -> Option<Event> {
    Some(Event::Failed(TransferError::Abandoned(fault)))
}

#[test]
fn a_long_request_is_windowed_and_then_switches_direction() {
    let mut talk = Conversation::start(Method::GET_MULTI, 448);
    assert_eq!(talk.sent(), [(DATA, FIRST, 0, 1, 508)]);
    assert_eq!(talk.say((ACK, 0, 0, 1, 65)), [(DATA, 0, 0, 2, 0), (DATA, LAST, 0, 3, 68)]);
    assert_eq!(talk.say((ACK, 0, 0, 2, 65)), []);
    assert_eq!(talk.at(1000), [(DATA, LAST, 0, 3, 68)]);
    for _repeat in 0..2 {
        assert_eq!(talk.say((ACK, 0, 0, 3, 65)), [(ACK, 0, 0, 0, 1)]);
    }
    assert_eq!(talk.say((DATA, FIRST | LAST, 0, 1, 84)), [(ACK, 0, 0, 1, 1)]);
    assert!(matches!(talk.event(), Some(Event::Received(_, reply)) if reply.data == [0x5a; 64]));
}

#[test]
fn a_reply_that_has_begun_outlives_the_callers_timeout_but_not_the_total_time() {
    let mut talk = Conversation::awaiting_table();
    assert_eq!(talk.say((DATA, FIRST, 0, 1, 508)), [(ACK, 0, 0, 1, 65)]);
    assert_eq!((talk.at(39_999), talk.event()), (vec![], None));
    assert_eq!(talk.at(40_000), [(ABORT, 0, 118, 0, 0)]);
    assert_eq!((talk.event(), talk.agent.deadline()), (abandoned(Fault::TooSlow), None));

    let mut talk = Conversation::awaiting_table();
    assert_eq!(talk.at(1000), []);
    assert_eq!(talk.event(), Some(Event::Failed(TransferError::Silence)));
}

#[test]
fn an_unanswered_segment_is_resent_and_then_given_up() {
    let mut talk = Conversation::start(Method::GET_MULTI, 448);
    for second in 0..=8 {
        assert_eq!(talk.at(second * 1000), [(DATA, FIRST, 0, 1, 508)]);
    }
    assert_eq!(talk.at(9000), [(ABORT, 0, 126, 0, 0)]);
    assert_eq!(talk.event(), abandoned(Fault::TooManyRetries));
}

#[test]
fn a_finished_transfer_repeats_its_acknowledgement_for_ten_seconds() {
    let mut talk = Conversation::awaiting_table();
    let empty_table = (DATA, FIRST | LAST, 0, 1, 20);
    assert_eq!(talk.say(empty_table), [(ACK, 0, 0, 1, 1)]);
    assert!(matches!(talk.event(), Some(Event::Received(_, reply)) if reply.data.is_empty()));
    talk.at(9999);
    assert_eq!((talk.say(empty_table), talk.event()), (vec![(ACK, 0, 0, 1, 1)], None));
    talk.at(10_000);
    assert_eq!((talk.say(empty_table), talk.agent.deadline()), (vec![], None));
}

#[test]
fn each_malformed_packet_draws_its_own_abort() {
    let opening = (DATA, FIRST, 0, 1, 508);
    let received: &[(&[Fields], Fault)] = &[
        (&[(DATA, 0, 0, 1, 508)], Fault::BadSegment),
        (&[opening, (DATA, FIRST, 0, 2, 0)], Fault::BadSegment),
        (&[opening, (DATA, 0, 0, 0, 0)], Fault::BadSegment),
        (&[(DATA, FIRST, 7, 1, 508)], Fault::BadStatus),
        (&[(STOP, 0, 118, 0, 0)], Fault::BadStatus),
        (&[(ABORT, 0, 1, 0, 0)], Fault::BadStatus),
        (&[(9, 0, 0, 1, 0)], Fault::BadType),
        (&[(DATA, FIRST | LAST, 0, 1, 19)], Fault::BadLength),
        (&[(DATA, FIRST | LAST, 0, 1, 221)], Fault::BadLength),
        // The table ends before the length that was promised, or runs past it.
        (&[opening, (DATA, LAST, 0, 2, 68)], Fault::BadLength),
        (&[opening, (DATA, 0, 0, 2, 0), (DATA, 0, 0, 3, 0)], Fault::BadLength),
    ];
    let sent: &[(&[Fields], Fault)] = &[
        (&[(ACK, 0, 0, 1, 0)], Fault::WindowTooSmall),
        (&[(ACK, 0, 0, 2, 65)], Fault::SegmentTooBig),
        (&[(ACK, 0, 0, 1, 65), (ACK, 0, 0, 4, 65)], Fault::SegmentTooBig),
        (&[(ACK, 0, 3, 1, 65)], Fault::BadStatus),
    ];
    for (method, cases) in [(Method::GET_TABLE, received), (Method::GET_MULTI, sent)] {
        for &(packets, fault) in cases {
            let mut talk = Conversation::start(method, if cases == sent { 448 } else { 64 });
            talk.sent();
            let answers: Vec<_> = packets.iter().map(|&packet| talk.say(packet)).collect();
            assert_eq!(answers[answers.len() - 1], [(ABORT, 0, fault as u8, 0, 0)], "{packets:?}");
            assert_eq!((talk.event(), talk.event()), (abandoned(fault), None), "{packets:?}");
        }
    }
    let mut talk = Conversation::awaiting_table();
    let mut mad = talk.packet(opening);
    mad[24] = 2;
    talk.agent.receive(peer(1), &mad, START);
    assert_eq!(talk.sent(), [(ABORT, 0, 125, 0, 0)]);
}

#[test]
fn stop_and_abort_end_a_send_without_an_answer() {
    for (kind, fault) in [(STOP, Fault::NoRoom), (ABORT, Fault::Unspecified)] {
        let mut talk = Conversation::start(Method::GET_MULTI, 448);
        talk.sent();
        assert_eq!(talk.say((kind, 0, fault as u8, 0, 0)), []);
        assert_eq!(talk.event(), Some(Event::Failed(TransferError::Halted(fault))));
        assert_eq!(talk.at(5000), []);
    }
}

#[test]
fn a_message_past_the_cap_is_stopped_whether_or_not_it_states_its_length() {
    let mut talk = Conversation::awaiting_table();
    assert_eq!(talk.say((DATA, FIRST, 0, 1, u32::MAX)), [(STOP, 0, 1, 0, 0)]);
    assert_eq!(talk.event(), abandoned(Fault::NoRoom));

    let mut talk = Conversation::awaiting_table();
    talk.say((DATA, FIRST, 0, 1, 0));
    let stop = [(STOP, 0, 1, 0, 0)];
    let stopped_at = (2..1000).find(|&number| talk.say((DATA, 0, 0, number, 0)) == stop);
    assert_eq!(stopped_at, Some(LIMIT / 200 + 1));

    let mut talk = Conversation::start(Method::GET_MULTI, LIMIT as usize + 1);
    assert_eq!((talk.sent(), talk.event()), (vec![], abandoned(Fault::NoRoom)));
}

#[test]
fn a_reply_from_another_port_is_ignored() {
    let mut talk = Conversation::awaiting_table();
    talk.agent.receive(peer(9), &talk.packet((DATA, FIRST | LAST, 0, 1, 20)), START);
    assert_eq!((talk.sent(), talk.event()), (vec![], None));
}

#[test]
fn other_ports_can_open_only_so_many_transfers() {
    let mut talk = Conversation { agent: Agent::new(LIMIT), method: Method::GET_MULTI.response() };
    let mut mad = talk.packet((DATA, FIRST, 0, 1, 508));
    mad[3] = Method::GET_MULTI.0;
    (1..=100).for_each(|lid| talk.agent.receive(peer(lid), &mad, START));
    let kinds: Vec<_> = talk.sent().iter().map(|fields| fields.0).collect();
    assert_eq!(kinds, [[ACK; 64].as_slice(), &[STOP; 36]].concat());
}

/// How often, in percent, the wire misbehaves.
#[derive(Clone, Copy, Debug, Default)]
struct Weather {
    loss: u8,
    duplication: u8,
    delay: u8,
    damage: u8,
}

/// Runs a GetMulti until both sides are idle. Gives the events of the requester and the responder.
fn exchange(request: usize, response: usize, weather: Weather, seed: u64) -> [Vec<Event>; 2] {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut agents = [Agent::new(LIMIT), Agent::new(LIMIT)];
    let mut events = [Vec::new(), Vec::new()];
    let mut wire: Vec<(Instant, usize, Vec<u8>)> = Vec::new();
    let mut now = START;
    agents[0].send(peer(1), message(Method::GET_MULTI, request), Reply::Expected, TIMEOUT, now);
    for _turn in 0..100_000 {
        for (side, agent) in agents.iter_mut().enumerate() {
            agent.expire(now);
            while let Some((_, event)) = agent.next_event() {
                if let (1, Event::Received(from, asked)) = (side, &event) {
                    let mut reply = message(Method::GET_MULTI.response(), response);
                    reply.header.transaction = asked.header.transaction;
                    agent.send(*from, reply, Reply::NotExpected, TIMEOUT / 10, now);
                }
                events[side].push(event);
            }
            while let Some(datagram) = agent.next_datagram() {
                for _copy in 0..1 + u8::from(random.u8(..100) < weather.duplication) {
                    let mut mad = datagram.mad.to_vec();
                    if random.u8(..100) < weather.damage {
                        mad[random.usize(24..36)] ^= 1 << random.u8(..8);
                        mad.truncate(if random.u8(..8) == 0 { random.usize(..256) } else { 256 });
                    }
                    let late = random.u8(..100) < weather.delay;
                    let delay = Duration::from_micros(if late { random.u64(..50_000) } else { 10 });
                    if random.u8(..100) >= weather.loss {
                        wire.push((now + delay, 1 - side, mad));
                    }
                }
            }
        }
        let arrivals = wire.iter().map(|(at, ..)| *at);
        let Some(next) = arrivals.chain(agents.iter().filter_map(Agent::deadline)).min() else {
            return events;
        };
        now = next;
        for (_, side, mad) in wire.extract_if(.., |(at, ..)| *at <= now) {
            agents[side].receive(peer(1 - side as u16), &mad, now);
        }
    }
    panic!("the agents never fell idle");
}

fn data(event: &Event) -> Option<&[u8]> {
    if let Event::Received(_, message) = event { Some(&message.data) } else { None }
}

fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![0..30_000usize, (0..140usize).prop_map(|segments| segments * 200)]
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn both_directions_survive_loss_duplication_and_reordering(
        request in lengths(), response in lengths(), seed: u64,
        loss in 0..12u8, duplication in 0..30u8, delay in 0..50u8,
    ) {
        let weather = Weather { loss, duplication, delay, damage: 0 };
        let [requester, responder] = exchange(request, response, weather, seed);
        let asked = message(Method::GET_MULTI, request).data;
        let answered = message(Method::GET_MULTI.response(), response).data;
        prop_assert_eq!(requester.iter().map(data).collect::<Vec<_>>(), [Some(&answered[..])]);
        prop_assert_eq!(data(&responder[0]), Some(&asked[..]));
        prop_assert_eq!(&responder[1..], [Event::Sent]);
    }

    #[test]
    fn heavy_loss_ends_in_the_whole_reply_or_an_error(
        request in lengths(), response in lengths(), seed: u64, loss in 30..=100u8,
    ) {
        let weather = Weather { loss, ..Weather::default() };
        let [requester, _] = exchange(request, response, weather, seed);
        let answered = message(Method::GET_MULTI.response(), response).data;
        prop_assert_eq!(requester.len(), 1);
        let failed = matches!(requester[0], Event::Failed(_));
        prop_assert!(failed || data(&requester[0]) == Some(&answered));
    }

    #[test]
    fn damaged_headers_cause_no_panic_or_stall_and_one_outcome(
        request in lengths(), response in lengths(), seed: u64, damage in 1..40u8,
    ) {
        let weather = Weather { loss: 2, duplication: 5, delay: 10, damage };
        prop_assert_eq!(exchange(request, response, weather, seed)[0].len(), 1);
    }

    #[test]
    fn any_packets_leave_the_agent_with_one_outcome_and_nothing_held(
        multi: bool,
        packets in prop::collection::vec(
            (0..6u8, 0..8u8, prop_oneof![9 => Just(0), 1 => any::<u8>()],
             prop_oneof![9 => 0..5u32, 1 => any::<u32>()],
             prop_oneof![9 => 0..700u32, 1 => any::<u32>()]),
            0..20,
        ),
    ) {
        let mut talk = match multi {
            true => Conversation::start(Method::GET_MULTI, 448),
            false => Conversation::awaiting_table(),
        };
        packets.into_iter().for_each(|packet| drop(talk.say(packet)));
        (1..=60).for_each(|second| drop(talk.at(second * 1000)));
        prop_assert_eq!(iter::from_fn(|| talk.event()).count(), 1);
        prop_assert_eq!(talk.agent.deadline(), None);
    }
}
