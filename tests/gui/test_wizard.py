from calibration import Calibration
from calibration.steps import STEPS
from instrument.rig import find_rig
from instrument.simulator import scenes
from tests.support.calibrating import use_virtual_time
from tests.support.gui_actions import (
    click_button,
    show_screen,
    wait_for_message,
    wait_for_view,
    wait_until,
)
from tests.support.rigs import write_rig_file


def get_status_symbols(screen):
    return "".join(screen.steps.item(row + 1).text()[0] for row in range(len(STEPS)))


def run_step(screen):
    """Run the selected step, confirm each prompt, and return the prompts."""
    page, instructions = screen.step_page, []
    click_button(screen.run_button)
    while wait_until(lambda: page.prompt.isVisible() or not screen.wizard.is_running):
        if not screen.wizard.is_running:
            break
        instructions.append(page.question.text())
        click_button(page.yes_button)
    return instructions


def test_wizard_supports_back_redo_resume_and_report(launch_window, tmp_path):
    rig = write_rig_file(tmp_path, preset="crooked")
    rig.write_text(rig.read_text("utf-8") + "sensor_shape = [104, 168]\n", "utf-8")
    with use_virtual_time():
        window = launch_window(rig, screen="Calibrate")
        screen = window.calibrate_screen
        wait_until(lambda: screen.options_page.lines[0].value() == 450)
        screen.options_page.check_line.setValue(532)
        assert "listed twice" in wait_for_message(window, lambda: click_button(screen.start_button))
        screen.options_page.check_line.setValue(590)
        screen.options_page.bands.setValue(20)
        click_button(screen.start_button)
        assert run_step(screen) == ["Put the lens cap on."]
        assert screen.step_page.verdict.text().startswith("✓ Passed")
        assert screen.step_page.image_view.image is not None and screen.step_page.plot.curves
        click_button(screen.next_button)
        assert "white tile" in run_step(screen)[0]
        window.close()

        window = launch_window(rig, screen="Calibrate")
        screen = window.calibrate_screen
        click_button(screen.resume_button)
        assert get_status_symbols(screen) == "✓✓○○○○○○" and screen.steps.currentRow() == 3
        click_button(screen.run_all_button)
        wait_until(lambda: not screen.wizard.is_running)
        assert set(get_status_symbols(screen)) <= set("✓▲")

        click_button(screen.back_button)
        assert screen.run_button.text() == "Redo step"
        run_step(screen)
        assert get_status_symbols(screen).endswith("✓○")
        click_button(screen.next_button)
        run_step(screen)
        click_button(screen.next_button)
        assert find_rig(rig).active_calibration_path is None
        click_button(screen.apply_button)
        wait_until(screen.report_button.isEnabled)

    calibration = Calibration.load(find_rig(rig).active_calibration_path)
    assert calibration.id in screen.wizard.report_path.read_text("utf-8")
    cube = wait_for_view(show_screen(window, "Live").viewer).result.cubes[0]
    assert cube.provenance.calibration == calibration.id and cube.values.shape[2] <= 20


def test_failed_step_shows_cause_and_blocks_next(launch_window):
    window = launch_window(screen="Calibrate")
    screen = window.calibrate_screen
    wait_until(lambda: screen.options_page.lines[0].value())
    click_button(screen.start_button)
    with use_virtual_time():
        click_button(screen.run_button)
        wait_until(
            lambda: (
                screen.step_page.prompt.isVisible()
                and screen.step_page.image_view.image is not None
            )
        )
        click_button(screen.stop_button)
        wait_until(lambda: not screen.wizard.is_running)
        assert get_status_symbols(screen)[0] == "○"

        click_button(screen.run_button)
        wait_until(screen.step_page.prompt.isVisible)
        window.session.rig.rig.bench.scene = scenes.create_white_tile()  # the cap is left off
        click_button(screen.step_page.yes_button)
        wait_until(lambda: not screen.wizard.is_running)
    assert get_status_symbols(screen)[0] == "✕" and "cap" in screen.step_page.message.text()
    assert not screen.next_button.isEnabled() and screen.run_button.isEnabled()
