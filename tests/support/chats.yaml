# The wording of generated chats. Model-written. The small talk shares words with the facts, so that it competes with them.
English:
  joint: " "
  rule: From now on, give every price in euros.
  agreed: Understood, thank you.
  topics: [dog training, baking bread, train travel, buying a car, learning the piano, growing herbs, running a small shop,
    moving house, birthday parties, choosing a bicycle lock, chess, cold-water swimming, family budgets, night photography]
  questions:
    - How do I get started with {}?
    - What goes wrong most often with {}, and how would I notice?
    - My sister keeps talking about {}. Is it worth the time?
    - Tell me what a month of {} would cost.
    - I read an article on {} last night and it left me confused. Could you explain the basics?
    - Which books on {} would you suggest?
  advice:
    - Most people need about {1} days before {0} feels natural.
    - Write down what you tried each week, so that you can see what worked.
    - A club for {0} will answer your doubts faster than a book.
    - Do not spend more than {1} euros before you know what you like.
    - The usual mistake is called overreach, which means doing too much at once.
    - Ask a friend or a doctor if anything starts to hurt.
    - Short sessions of {1} minutes beat one long afternoon.
    - Give the project a name and a number of hours, and keep to both.
    - Borrow what you can, since {0} needs less equipment than shops suggest.
    - When the weather is poor, plan the next step at the kitchen table.
    - Expect a plateau near week {1}, and do not let it put you off.
    - Compare two or three offers, and read the small print on each.
    - It helps to teach {0} to a child, because their questions find the gaps.
    - Leave early and take breaks, as you would on any long trip.
  facts:
    - {told: My dog is called Pretzel., key: Pretzel, asked: "What is my dog called?", paraphrased: "Which name does our puppy answer to?"}
    - {told: My daughter is allergic to hazelnuts., key: hazelnuts, asked: "Remind me what my daughter is allergic to.", paraphrased: "Which food makes my girl ill?"}
    - {told: The code of my bicycle lock is 7316., key: "7316", asked: "I forgot the code for my bicycle lock, do you have it?", paraphrased: "Which digits open the chain on my bike?"}
    - {told: Our train to Vienna leaves at 06:42., key: "06:42", asked: "When does our train leave?", paraphrased: "How soon must we be at the station for Austria?"}
    - {told: I parked the car on level B4 of the garage., key: B4, asked: "Where did I say I had parked the car?", paraphrased: "On which floor is my vehicle?"}
    - {told: My sister lives in Tromsø., key: Tromsø, asked: "In which city does my sister live?", paraphrased: "Where is my sibling's home?"}
    - {told: My doctor prescribed metoprolol for me., key: metoprolol, asked: "What did the doctor prescribe?", paraphrased: "Which pills am I on?"}
    - {told: The rent for my flat is 1140 a month., key: "1140", asked: "How much is my rent again?", paraphrased: "What do I pay the landlord?"}
    - {told: Suggest a name for my flower shop., answer: I would go with Petal Harbour. It is short and friendly., key: Petal Harbour, asked: "What name did you suggest for the flower shop?", paraphrased: "What was your idea for my florist's sign?"}
    - {told: "How hot should the oven be for my rye loaf?", answer: "Set it to 235 degrees, and steam it at first.", key: "235", asked: "What oven temperature did you give me for the rye loaf?", paraphrased: "At what heat was that dark bread to be done?"}
Russian:
  joint: " "
  rule: С этого момента указывай все цены в евро.
  agreed: Понятно, спасибо.
  topics: [дрессировка собак, выпечка хлеба, поездки на поезде, покупка машины, игра на пианино, выращивание зелени, свой магазин,
    переезд в новую квартиру, детские праздники, выбор замка для велосипеда, шахматы, моржевание, семейный бюджет, ночная съёмка]
  questions:
    - Меня интересует {}. С чего начать?
    - Новая тема — {}. Какие ошибки здесь бывают чаще всего?
    - Сестра всё время говорит, что {} — это здорово. Стоит ли тратить время?
    - Расскажи, во сколько за месяц обойдётся {}.
    - Вчера мне попалась статья «{}», и я запутался. Объяснишь основы?
    - Какие книги ты предложишь по теме «{}»?
  advice:
    - Обычно нужно около {1} дней, чтобы тема «{0}» стала привычной.
    - Каждую неделю записывайте, что пробовали, и станет видно, что помогает.
    - В клубе по теме «{0}» на вопросы ответят быстрее любой книги.
    - Не тратьте больше {1} евро, пока не поймёте, что вам нравится.
    - Самая частая ошибка — браться за всё сразу.
    - Если что-то заболит, спросите друга или врача.
    - Короткие занятия по {1} минут полезнее одного долгого вечера.
    - Придумайте делу название, отведите на него часы и держитесь плана.
    - Берите вещи взаймы, ведь {0} требует меньше покупок, чем кажется.
    - В плохую погоду обдумайте следующий шаг за кухонным столом.
    - Примерно на {1}-й неделе наступит застой, и это не повод бросать.
    - Сравните два-три предложения и прочитайте мелкий шрифт.
    - Попробуйте объяснить ребёнку, что такое {0}, и пробелы найдутся сами.
    - Выходите пораньше и отдыхайте, как в любой долгой поездке.
  facts:
    - {told: Мою собаку зовут Бублик., key: Бублик, asked: "Как зовут мою собаку?", paraphrased: "Какая кличка у нашего щенка?"}
    - {told: У моей дочери аллергия на фундук., key: фундук, asked: "Напомни, на что у дочери аллергия.", paraphrased: "От какой еды моей девочке плохо?"}
    - {told: Код от замка моего велосипеда — 7316., key: "7316", asked: "Я забыл код замка на велосипеде, подскажешь?", paraphrased: "Какие цифры открывают цепь на моём байке?"}
    - {told: Наш поезд в Вену отправляется в 06:42., key: "06:42", asked: "Когда отправляется наш поезд?", paraphrased: "К какому часу нам на вокзал, чтобы попасть в Австрию?"}
    - {told: Я оставил машину на уровне B4 в гараже., key: B4, asked: "Где, я говорил, я оставил машину?", paraphrased: "На каком этаже мой автомобиль?"}
    - {told: Моя сестра живёт в Тромсё., key: Тромсё, asked: "В каком городе живёт моя сестра?", paraphrased: "Где дом моей родственницы?"}
    - {told: Врач выписал мне метопролол., key: метопролол, asked: "Что мне выписал врач?", paraphrased: "Какие таблетки я принимаю?"}
    - {told: Аренда моей квартиры стоит 1140 в месяц., key: "1140", asked: "Сколько я плачу за аренду?", paraphrased: "Какую сумму я отдаю хозяину жилья?"}
    - {told: Предложи название для моего цветочного магазина., answer: Я бы выбрал «Гавань лепестков». Звучит тепло., key: Гавань лепестков, asked: "Какое название ты предложил для цветочного магазина?", paraphrased: "Что ты советовал написать на вывеске моей лавки с букетами?"}
    - {told: "Как разогреть духовку для ржаной буханки?", answer: "Поставьте 235 градусов и сначала дайте пар.", key: "235", asked: "Какую температуру духовки ты называл для ржаной буханки?", paraphrased: "При каком жаре печь тот чёрный каравай?"}
Chinese:
  joint: ""
  rule: 从现在起，所有价格都用欧元表示。
  agreed: 好的，明白了。
  topics: [训练小狗, 烤面包, 坐火车旅行, 买车, 学钢琴, 种香草, 开小店, 搬家租房, 办生日会, 挑选自行车锁, 下象棋, 冬泳, 家庭预算, 夜景摄影]
  questions:
    - 我想了解{}，应该从哪里开始？
    - 关于{}，最常见的错误是什么，怎么才能发现？
    - 我姐姐总是说起{}，这值得花时间吗？
    - 告诉我{}一个月大概要花多少钱。
    - 昨晚我读了一篇关于{}的文章，看得很糊涂。你能讲讲基础知识吗？
    - 关于{}，你建议读哪些书？
  advice:
    - 大多数人需要{1}天左右才能习惯{0}。
    - 每周记下自己试过的方法，就能看出哪些有效。
    - 参加{0}的兴趣小组，比看书更快解决疑问。
    - 在弄清自己的喜好之前，花费最好不超过{1}欧元。
    - 最常见的错误叫作贪多，也就是一次做得太多。
    - 如果身体不舒服，就问问朋友或者医生。
    - 每次练习{1}分钟，比忙一整个下午更有用。
    - 给计划起个名字，定好时间，然后坚持下去。
    - 能借就借，因为{0}需要的东西比商店说的少。
    - 天气不好的时候，可以在厨房的桌边安排下一步。
    - 到第{1}周前后会遇到瓶颈，不必因此灰心。
    - 比较两三家的报价，并且仔细阅读条款。
    - 试着给孩子讲解{0}，他们的问题会帮你找到漏洞。
    - 早点出发，中途休息，就像长途旅行一样。
  facts:
    - {told: 我养了一只狗，名字叫汤圆。, key: 汤圆, asked: 我的狗叫什么名字？, paraphrased: 我家宠物怎么称呼？}
    - {told: 我女儿对榛子过敏。, key: 榛子, asked: 提醒我一下，我女儿对什么过敏。, paraphrased: 我家姑娘吃哪种食物会难受？}
    - {told: 我的自行车锁密码是7316。, key: "7316", asked: 我忘了自行车锁的密码，你还记得吗？, paraphrased: 哪几个数字能解开我的链条？}
    - {told: 我们去维也纳的火车06:42出发。, key: "06:42", asked: 我们的火车几点出发？, paraphrased: 去奥地利那天最晚何时到站？}
    - {told: 我把车停在车库的B4层了。, key: B4, asked: 我之前说车停在哪里了？, paraphrased: 我的座驾放在几楼？}
    - {told: 我姐姐住在特罗姆瑟。, key: 特罗姆瑟, asked: 我姐姐住在哪个城市？, paraphrased: 我那位亲人定居何处？}
    - {told: 医生给我开了美托洛尔。, key: 美托洛尔, asked: 医生给我开了什么？, paraphrased: 我正在吃哪种药？}
    - {told: 我的房租是每月1140。, key: "1140", asked: 我的房租是多少来着？, paraphrased: 我住的公寓要交多少钱？}
    - {told: 帮我的花店起个名字。, answer: 我会选“落英港湾”，简短又亲切。, key: 落英港湾, asked: 你给我的花店起了什么名字？, paraphrased: 我卖玫瑰的铺子招牌上该写啥？}
    - {told: 烤黑麦面包时烤箱要多热？, answer: 调到235度，开始时加些蒸汽。, key: "235", asked: 你说过的黑麦面包的烤箱温度是多少？, paraphrased: 做那种深色主食用多大火候？}
