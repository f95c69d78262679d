"""The floor of relevance. The notes and messages are model-written."""

import pytest

from tests.notes.test_selection import note, pick

ENGLISH = {
    "The staging database listens on port 5433.": "Which port does staging use?",
    "The user's name is Ann.": "What is my name?",
    "Session cookies expire after twelve idle hours.": "I was logged out again. When do sessions expire?",
    "A cancelled invoice number is never used again.": "Can I reuse the number of an invoice?",
    "The status page is updated by whoever leads the incident.": "Who updates the status page?",
}
RUSSIAN = {
    "Резервные копии базы данных создаются каждую ночь.": "Когда делается резервная копия?",
    "Отпуск нужно согласовать с руководителем за две недели.": "С кем согласовать отпуск?",
    "Новый ноутбук можно заказать у офис-менеджера.": "Привет! Мне нужен ноутбук, к кому идти?",
    "Тестовый сервер работает только в рабочее время.": "Почему не работает тестовый сервер?",
    "Счета оплачивает бухгалтерия каждую пятницу.": "Когда бухгалтерия оплатит мой счет?",
}
CHINESE = {
    "生产环境的数据库每天凌晨备份。": "数据库多久备份一次？",
    "报销需要提交发票和审批单。": "报销要提交什么材料？",
    "新员工可以向行政部门申请笔记本电脑。": "怎么申请笔记本？",
    "测试服务器只在工作时间运行。": "测试服务器为什么连不上？",
    "年假需要提前两周向主管申请。": "我想休年假，要提前多久？",
}
FACTS = ENGLISH | RUSSIAN | CHINESE
UNRELATED = [
    "Yes, please go ahead and use the other card.",
    "I need to update my address before the order ships.",
    "Give me a name for a bakery that sells sourdough.",
    "Мне нужно написать стихи про осень.",
    "Можно ли варить кофе без турки?",
    "Сколько времени лететь до Лиссабона?",
    "Посоветуй новый фильм на вечер.",
    "我需要写一首关于秋天的诗。",
    "每天跑步对身体有好处吗？",
    "飞到里斯本要多长时间？",
]
PAGE = (
    "Networking\nThe server binds to one address by default. You can change the address with an environment variable. "
    + " ".join(f"Option{number} is described elsewhere." for number in range(40))
    + " If you need help, check the order in which the variables are read."
)


@pytest.mark.parametrize("fact", FACTS)
def test_a_question_finds_its_fact_alone_or_among_many(fact):
    crowd = [*FACTS, *(f"worker{number} retired" for number in range(300))]
    assert pick([fact], FACTS[fact]) == pick(crowd, FACTS[fact], top=1) == [fact]


@pytest.mark.parametrize("message", UNRELATED)
def test_a_common_word_in_common_attaches_nothing(message):
    assert pick(FACTS, message) == []


def test_a_page_needs_the_words_of_the_question_close_together():
    page = note(PAGE, kind="document")
    assert pick([page], "How do I change the address that the server binds to?") == [PAGE]
    assert pick([page], "I need help to change the address on my order for a skateboard.") == []
    assert pick([page], "Can you help me?") == []
