from genai_serving.engine.pace import Pace


def test_a_step_takes_what_the_last_one_had_time_for():
    pace = Pace()
    pace.observe(500, 1.0)
    assert (pace.tokens(alone=False), pace.tokens(alone=True)) == (200, 400)
    pace.observe(3, 1.0)  # too few to tell
    assert pace.tokens(alone=False) == 200
    pace.observe(100, 60.0)
    assert (pace.tokens(alone=False), pace.tokens(alone=True)) == (32, 192)
